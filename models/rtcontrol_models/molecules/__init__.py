"""Networks that localise single molecules, and their training."""
