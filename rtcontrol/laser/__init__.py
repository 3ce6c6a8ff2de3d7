"""From spots to light: the laser's state, safety gate, dose, calibration and multiplexer."""
