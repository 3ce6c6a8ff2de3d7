"""The known properties of the sample, and the one that follows from D."""

import math
from typing import Self

from pydantic import Field, model_validator

from rtcontrol.interfaces.protocols import Strict
from rtcontrol.physics import stokes_einstein as law

QUANTITIES = {
    "diffusion_um2_s": ("Diffusion", "µm²/s"),
    "diameter_um": ("Diameter", "µm"),
    "viscosity_mpa_s": ("Viscosity", "mPa s"),
    "temperature_c": ("Temperature", "°C"),
}


class Sample(Strict):
    """The diameter alone gives the temperature of water, the temperature gives the diameter, and both the viscosity."""

    diameter_um: float | None = Field(None, ge=1e-4, le=1e3, description="Bead diameter, if known", examples=[0.4])
    temperature_c: float | None = Field(None, gt=-273.15, le=2000, description="Of the sample", examples=[22.0])
    viscosity_mpa_s: float | None = Field(None, ge=1e-3, le=1e9, description="Default: water", examples=[1.0])

    @model_validator(mode="after")
    def _leaves_one_unknown(self) -> Self:
        if self.viscosity_mpa_s and (self.temperature_c is None or self.diameter_um):
            raise ValueError("a viscosity is used to find the diameter. Give it with a temperature and no diameter")
        in_water = self.temperature_c is not None and not (self.diameter_um or self.viscosity_mpa_s)
        if in_water and not law.LIQUID_C[0] <= (self.temperature_c or 0) <= law.LIQUID_C[1]:
            raise ValueError("water is not liquid at that temperature. Give the viscosity too")
        return self

    def derived(self, diffusion: float, stderr: float) -> tuple[str, float, float] | None:
        """The unknown's name, value and standard error. A temperature is NaN if no liquid water would give it."""
        if self.temperature_c is not None:
            given = self.diameter_um or 1, self.temperature_c, 1 if self.diameter_um else self.viscosity_mpa_s
            value = law.diffusion_um2_s(*given) / diffusion
            return "viscosity_mpa_s" if self.diameter_um else "diameter_um", value, value * stderr / diffusion
        if self.diameter_um is None:
            return None
        value = law.water_temperature_c(diffusion, self.diameter_um)
        per_kelvin = math.log(law.diffusion_um2_s(1, value + 0.5) / law.diffusion_um2_s(1, value - 0.5))
        return "temperature_c", value, stderr / diffusion / per_kelvin
