"""How fast a gold-coated sphere swims away from a laser focus beside its centre."""

import numpy as np

from rtcontrol.interfaces.arrays import Array


def relative_speed(offsets_um: Array, radius_um: float, beam_width_um: float) -> Array:
    """Speed against the focus's distance from the centre, with 1 at the best of the given offsets.

    Each band of the surface, at polar angle θ, is heated by the Gaussian beam and drives the
    particle in proportion to the temperature gradient along it:
    v ∝ ∫ (δ − R sin θ) exp(−(R sin θ − δ)² / 2s²) cos²θ dθ, over ±π/2.
    """
    theta = np.linspace(-np.pi / 2, np.pi / 2, 401)
    lever = offsets_um[:, None] - radius_um * np.sin(theta)
    speed = (lever * np.exp(-(lever**2) / (2 * beam_width_um**2)) * np.cos(theta) ** 2).sum(axis=1)
    return np.asarray(speed / speed.max())
