"""Networks that turn speckle contrast into flow, and their training and scoring."""
