"""What the stages agree on: protocols, messages and model metadata."""
