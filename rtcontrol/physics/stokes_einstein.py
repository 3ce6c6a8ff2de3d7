"""Stokes–Einstein, D = kT / 3πηd: from the diffusion of a sphere to its size, the viscosity or the temperature."""

import math

from scipy.optimize import brentq

LIQUID_C = (0.0, 100.0)
_BOLTZMANN = 1.380649e-2  # in mPa s × µm × µm²/s for each kelvin
_ZERO_C = 273.15


def water_mpa_s(temperature_c: float) -> float:
    """Vogel's equation, which holds to about 1% while water is liquid."""
    return 0.02939 * math.exp(507.88 / (temperature_c + _ZERO_C - 149.3))


def diffusion_um2_s(diameter_um: float, temperature_c: float, viscosity_mpa_s: float | None = None) -> float:
    """D of a sphere in water, or in a liquid of the given viscosity."""
    viscosity = viscosity_mpa_s or water_mpa_s(temperature_c)
    return _BOLTZMANN * (temperature_c + _ZERO_C) / (3 * math.pi * viscosity * diameter_um)


def water_temperature_c(diffusion: float, diameter_um: float) -> float:
    """The temperature at which a sphere has this D in water. NaN if that is outside water's liquid range."""
    lowest, highest = (diffusion_um2_s(diameter_um, each) for each in LIQUID_C)
    if not lowest <= diffusion <= highest:
        return math.nan
    return float(brentq(lambda each: diffusion_um2_s(diameter_um, each) - diffusion, *LIQUID_C))
