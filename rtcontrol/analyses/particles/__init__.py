"""Finding, measuring and following particles."""
