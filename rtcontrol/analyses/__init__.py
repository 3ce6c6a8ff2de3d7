"""Analyses: frames in, results out. Each folder is one plug-in."""
