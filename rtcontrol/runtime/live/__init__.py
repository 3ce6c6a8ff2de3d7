"""The live service: one process for each stage, under a supervisor."""
