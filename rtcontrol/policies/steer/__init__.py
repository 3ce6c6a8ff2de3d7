"""Steer swimming particles to targets, by a rule, or at given velocities."""
