"""Particle detectors and the scenes they learn from."""
