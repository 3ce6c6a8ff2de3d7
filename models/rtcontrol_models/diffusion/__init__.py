"""Deep particle diffusometry: a network that reads the diffusion coefficient from a stack of frames."""
