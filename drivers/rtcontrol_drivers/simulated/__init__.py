"""A simulated rig: sample, optics, camera and deflector."""
