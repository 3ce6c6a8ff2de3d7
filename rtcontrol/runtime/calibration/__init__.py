"""Measuring a calibration, on a running rig or a simulated one."""
