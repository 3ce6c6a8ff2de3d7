"""Regions, target patterns and measurements in the field of view."""
