"""A plain function from a frame to a dict of numbers, as an analysis."""
