"""Policies: results in, laser spots out. Each is a plug-in."""
