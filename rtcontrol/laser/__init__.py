"""Laser control: state, safety gate, dose, calibration and multiplexer."""
