"""Single-molecule localisation."""
