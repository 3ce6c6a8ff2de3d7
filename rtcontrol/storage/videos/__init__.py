"""Readers for all supported video formats."""
