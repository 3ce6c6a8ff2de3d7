"""Checking a machine and a rig before an experiment."""
