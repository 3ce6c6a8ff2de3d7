"""The simulated rig's parameters: by default those of Fränzl and Cichos (2020), at eight times their frame rate."""

import math
from typing import Literal, Self

from pydantic import Field, model_validator

from rtcontrol.interfaces.protocols import CameraSettings, Strict

SWIMMER_RADIUS_UM, TRACER_RADIUS_UM, JANUS_RADIUS_UM = 1.09, 0.25, 0.5
SIZE_LIMIT = 2.0  # in standard deviations, since commercial particles are sieved
_MAX_AREA_FRACTION = 0.45  # the largest area fraction for random placement


class BeamSettings(Strict):
    """How the optics map deflector voltages to the beam. Hidden from the controller."""

    um_per_volt: float = Field(22.0, gt=0, description="Deflection for a 27.3 µm field; scales with the field")
    rotation_deg: float = 7.0
    mirror: bool = True
    stretch: float = Field(1.04, ge=0.5, le=2, description="Scale of the y axis relative to the x axis")
    quadratic: float = Field(0.025, ge=-0.1, le=0.1, description="Distortion at 1 V, as a fraction of the deflection")
    falloff: float = Field(0.35, ge=0, le=2, description="Efficiency is about exp(−falloff × volts²)")
    delay_ms: float = Field(0.0, ge=0, le=40, description="Delay from writing a scan table to its light")


class MicroscopeSettings(Strict):
    """Diffraction optics and a camera that counts photons, in place of ideal profiles in Gaussian noise."""

    numerical_aperture: float = Field(0.9, ge=0.5, le=1.2, description="The objective's NA, reduced for darkfield")
    tilt_deg: float = Field(0.0, ge=-5, le=5, description="Tilt of the glass relative to the focal plane")
    unevenness: float = Field(0.0, ge=0, le=0.5, description="Relative RMS of the brightness along a ring")
    brightness_spread: float = Field(0.0, ge=0, le=1, description="Standard deviation of ln(brightness)")
    background_photons: float = Field(25.0, ge=10, le=1e4, description="Background per pixel at the field's centre")
    vignetting: float = Field(0.0, ge=0, le=0.9, description="The fraction of light lost in the corners")
    field_stop_um: float | None = Field(None, gt=0, description="The diameter of the lit field")
    dirt: int = Field(0, ge=0, le=1000, description="Number of dirt clumps on the two glass surfaces")


class RigSettings(CameraSettings):
    """Settings common to all simulated rigs."""

    width_px: int = Field(512, ge=64, le=4096)
    height_px: int = Field(512, ge=64, le=4096)
    pixel_size_um: float = Field(0.0533, ge=0.01, le=0.3)
    fps: float = Field(200.0, ge=1, le=5000)
    exposure_ms: float = Field(1.0, gt=0, description="Exposure time, limited to the frame time")
    seed: int | None = Field(None, ge=0, description="Random seed. Default: a new one for each run")
    beam: BeamSettings = BeamSettings()


class SimulatedSettings(RigSettings):
    snr: float = Field(10.0, gt=0, le=1000, description="A particle's peak intensity divided by the noise")
    leak_snr_per_mw: float = Field(0.0, ge=0, le=1e5, description="Brightness of the laser focus in the image")
    swimmers: int = Field(9, ge=0, le=2000)
    tracers: int = Field(6, ge=0, le=2000)
    janus: int = Field(0, ge=0, le=2000)
    stuck: int = Field(0, ge=0, description="Number of swimmers that are stuck to the glass")
    diffusion_um2_s: float = Field(0.08, ge=0, le=100, description="A swimmer's diffusion coefficient")
    speed_um_s_per_mw: float = Field(40.0, ge=0, le=1000, description="Swimming speed at the best focus offset")
    speed_spread: float = Field(0.0, ge=0, le=1, description="Standard deviation of ln(speed) between particles")
    best_offset: float | None = Field(None, ge=0.2, le=1.2, description="Fastest offset in radii. Default: 0.85")
    drift_um_s: tuple[float, float] = (0.0, 0.0)
    size_spread: float = Field(0.0, ge=0, le=0.2, description="Standard deviation of ln(radius) between particles")
    film_um: float | None = Field(None, gt=0, le=10, description="Depth of the liquid. Default: motion in one plane")
    walls: bool = Field(True, description="Walls at the field's edge. Without them, particles leave and enter")
    microscope: MicroscopeSettings | None = Field(
        None, description="Diffraction optics and shot noise", examples=[{"field_stop_um": 30.0, "dirt": 10}]
    )

    @model_validator(mode="after")
    def _particles_fit(self) -> Self:
        radii2 = self.swimmers * SWIMMER_RADIUS_UM**2 + self.tracers * TRACER_RADIUS_UM**2
        radii2 += self.janus * JANUS_RADIUS_UM**2
        width, height = (side * self.pixel_size_um - 2 * SWIMMER_RADIUS_UM for side in (self.width_px, self.height_px))
        if radii2 and (min(width, height) <= 0 or 3.1416 * radii2 > _MAX_AREA_FRACTION * width * height):
            raise ValueError("the particles do not fit in the field. Use fewer, or a larger field")
        thickest_um = 2 * SWIMMER_RADIUS_UM * math.exp(SIZE_LIMIT * self.size_spread)
        if self.film_um is not None and self.film_um <= thickest_um:
            raise ValueError(f"film_um must be more than the largest swimmer's {thickest_um:.2f} µm")
        return self


class PoreSettings(RigSettings):
    width_px: int = Field(256, ge=64, le=2048)
    height_px: int = Field(256, ge=64, le=2048)
    pixel_size_um: float = Field(0.1, ge=0.1, le=0.1, description="Fixed by the simulated PSFs")
    fps: float = Field(100.0, ge=1, le=5000)
    exposure_ms: float = Field(10.0, gt=0, description="Exposure time, limited to the frame time")
    corner_px: tuple[int, int] = Field((896, 896), description="The frame's corner on the 2048² px sensor")
    psf: Literal["astigmatic", "saddle-point", "ordinary"] = Field(
        "astigmatic", description="Or saddle-point, ordinary"
    )
    em_gain: float | None = Field(None, ge=2, description="EM gain. Default: an sCMOS camera", examples=[100.0])
    pores_per_um2: float = Field(4.0, ge=0, le=11)
    labelling: float = Field(0.6, ge=0, le=1, description="The fraction of Nup96 that has a dye")
    photons_per_ms: float = Field(500.0, gt=0, le=1e5, description="Photon rate of a dye that is on")
    background_per_ms: float = Field(5.0, ge=0, le=1e4, description="Background photons per pixel")
    on_ms: float = Field(20.0, gt=0, description="The mean length of a blink")
    blinks: float = Field(8.0, ge=1, description="Mean number of blinks before a dye bleaches")
    spontaneous_per_s: float = Field(0.01, ge=0, le=10, description="A dye's activation rate without light")
    drift_um_s: tuple[float, float, float] = (0.0, 0.0, 0.0)

    @model_validator(mode="after")
    def _lies_on_the_sensor(self) -> Self:
        (left, top), sensor_px = self.corner_px, 2048
        if not (0 <= left <= sensor_px - self.width_px and 0 <= top <= sensor_px - self.height_px):
            raise ValueError("corner_px: the frames must lie within the sensor of 2048² px")
        return self
