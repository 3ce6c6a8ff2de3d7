"""Analyzers: frames in, results out."""
