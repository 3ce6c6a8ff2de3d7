"""Particle diffusometry: the diffusion coefficient of beads, from a short clip of them."""
