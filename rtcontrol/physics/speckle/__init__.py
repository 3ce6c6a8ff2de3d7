"""Dynamic speckle: its closed forms, a simulator, and the vessels that it is simulated on."""
