"""Running the stages: as processes, in lock step, or over a file."""
