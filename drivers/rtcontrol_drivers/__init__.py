"""Cameras and deflectors."""
