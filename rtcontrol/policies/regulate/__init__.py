"""Adjust the laser power to hold a measured value at a set point."""
