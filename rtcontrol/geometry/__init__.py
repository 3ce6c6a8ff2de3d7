"""Places in the field of view: regions, patterns of targets, and values measured in a region."""
