"""From results to light: policies, safety gate, calibration and multiplexer."""
