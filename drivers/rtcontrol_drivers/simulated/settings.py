"""The simulated rig's parameters: by default those of Fränzl and Cichos (2020), at eight times their frame rate."""

import math
from typing import Literal, Self

from pydantic import Field, model_validator

from rtcontrol.interfaces.protocols import CameraSettings, Strict

SWIMMER_RADIUS_UM, TRACER_RADIUS_UM, JANUS_RADIUS_UM = 1.09, 0.25, 0.5
SIZE_LIMIT = 2.0  # in standard deviations, since commercial particles are sieved
_DENSEST = 0.45  # the largest area fraction for random placement


class BeamSettings(Strict):
    """How the optics map deflector voltages to the beam. Hidden from the controller."""

    um_per_volt: float = Field(22.0, gt=0, description="For a field 27.3 µm wide; it scales with the field")
    rotation_deg: float = 7.0
    mirror: bool = True
    stretch: float = Field(1.04, ge=0.5, le=2, description="Of the y axis against the x axis")
    quadratic: float = Field(0.025, ge=-0.1, le=0.1, description="Distortion at 1 V, as a share of the deflection")
    falloff: float = Field(0.35, ge=0, le=2, description="Efficiency is about exp(−falloff × volts²)")
    delay_ms: float = Field(0.0, ge=0, le=40, description="From a table's writing to its light")


class MicroscopeSettings(Strict):
    """Diffraction optics and a camera that counts photons, in place of ideal profiles in Gaussian noise."""

    numerical_aperture: float = Field(0.9, ge=0.5, le=1.2, description="Of the objective, stopped down for darkfield")
    tilt_deg: float = Field(0.0, ge=-5, le=5, description="Of the glass against the focal plane")
    unevenness: float = Field(0.0, ge=0, le=0.5, description="Relative RMS of the brightness along a ring")
    brightness_spread: float = Field(0.0, ge=0, le=1, description="Standard deviation of ln(brightness)")
    background_photons: float = Field(25.0, ge=10, le=1e4, description="In a pixel at the middle of the field")
    vignetting: float = Field(0.0, ge=0, le=0.9, description="The share of the light that the corners lose")
    field_stop_um: float | None = Field(None, gt=0, description="The diameter of the lit field")
    dirt: int = Field(0, ge=0, le=1000, description="Clumps on the two glass surfaces")


class RigSettings(CameraSettings):
    """Settings common to all simulated rigs."""

    width_px: int = Field(512, ge=64, le=4096)
    height_px: int = Field(512, ge=64, le=4096)
    pixel_size_um: float = Field(0.0533, ge=0.01, le=0.3)
    fps: float = Field(200.0, ge=1, le=5000)
    exposure_ms: float = Field(1.0, gt=0, description="Cut to the frame time if it is longer")
    seed: int | None = Field(None, ge=0, description="Unset, every run differs")
    beam: BeamSettings = BeamSettings()


class SimulatedSettings(RigSettings):
    snr: float = Field(10.0, gt=0, le=1000, description="A particle's peak over the noise")
    leak_snr_per_mw: float = Field(0.0, ge=0, le=1e5, description="How bright the laser's focus is to the camera")
    swimmers: int = Field(9, ge=0, le=2000)
    tracers: int = Field(6, ge=0, le=2000)
    janus: int = Field(0, ge=0, le=2000)
    stuck: int = Field(0, ge=0, description="How many of the swimmers cling to the glass")
    diffusion_um2_s: float = Field(0.08, ge=0, le=100, description="Of a swimmer; smaller particles have more")
    speed_um_s_per_mw: float = Field(40.0, ge=0, le=1000, description="With the focus at the best offset")
    speed_spread: float = Field(0.0, ge=0, le=1, description="Standard deviation of ln(speed) between particles")
    best_offset: float | None = Field(None, ge=0.2, le=1.2, description="In radii; the beam model gives 0.85")
    drift_um_s: tuple[float, float] = (0.0, 0.0)
    size_spread: float = Field(0.0, ge=0, le=0.2, description="Standard deviation of ln(radius) between particles")
    film_um: float | None = Field(None, gt=0, le=10, description="The liquid's depth. Unset, all move in one plane")
    walls: bool = Field(True, description="At the field's edge. Without them, particles leave and arrive")
    microscope: MicroscopeSettings | None = Field(
        None, description="Diffraction optics and shot noise", examples=[{"field_stop_um": 30.0, "dirt": 10}]
    )

    @model_validator(mode="after")
    def _particles_fit(self) -> Self:
        radii2 = (
            self.swimmers * SWIMMER_RADIUS_UM**2 + self.tracers * TRACER_RADIUS_UM**2 + self.janus * JANUS_RADIUS_UM**2
        )
        width, height = (side * self.pixel_size_um - 2 * SWIMMER_RADIUS_UM for side in (self.width_px, self.height_px))
        if radii2 and (min(width, height) <= 0 or 3.1416 * radii2 > _DENSEST * width * height):
            raise ValueError("the particles do not fit in the field. Use fewer, or a larger field")
        thickest_um = 2 * SWIMMER_RADIUS_UM * math.exp(SIZE_LIMIT * self.size_spread)
        if self.film_um is not None and self.film_um <= thickest_um:
            raise ValueError(f"film_um must be more than the largest swimmer's {thickest_um:.2f} µm")
        return self


class PoreSettings(RigSettings):
    width_px: int = Field(256, ge=64, le=2048)
    height_px: int = Field(256, ge=64, le=2048)
    pixel_size_um: float = Field(0.1, ge=0.1, le=0.1, description="That of its PSFs")
    fps: float = Field(100.0, ge=1, le=5000)
    exposure_ms: float = Field(10.0, gt=0, description="Cut to the frame time if it is longer")
    corner_px: tuple[int, int] = Field((896, 896), description="Where the frames lie on its sensor of 2048²")
    psf: Literal["astigmatic", "saddle-point", "ordinary"] = Field(
        "astigmatic", description="Or saddle-point, or ordinary"
    )
    em_gain: float | None = Field(None, ge=2, description="Makes the sCMOS an EMCCD", examples=[100.0])
    pores_per_um2: float = Field(4.0, ge=0, le=11)
    labelling: float = Field(0.6, ge=0, le=1, description="The share of Nup96 that has a dye")
    photons_per_ms: float = Field(500.0, gt=0, le=1e5, description="From a dye that is on")
    background_per_ms: float = Field(5.0, ge=0, le=1e4, description="Photons in a pixel")
    on_ms: float = Field(20.0, gt=0, description="The mean length of a blink")
    blinks: float = Field(8.0, ge=1, description="Before a dye bleaches, on average")
    spontaneous_per_s: float = Field(0.01, ge=0, le=10, description="How often a dye wakes without activation light")
    drift_um_s: tuple[float, float, float] = (0.0, 0.0, 0.0)

    @model_validator(mode="after")
    def _lies_on_the_sensor(self) -> Self:
        if not all(
            0 <= first <= 2048 - size
            for first, size in zip(self.corner_px, (self.width_px, self.height_px), strict=True)
        ):
            raise ValueError("corner_px: the frames must lie within the sensor of 2048² px")
        return self
