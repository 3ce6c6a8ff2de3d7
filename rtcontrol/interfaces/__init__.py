"""The protocols, messages and model metadata that the stages share."""
