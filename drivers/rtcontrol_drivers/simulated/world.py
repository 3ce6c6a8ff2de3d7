"""The simulated microscope as a plain object: scan tables and times in, frames out."""

import math
from abc import ABC, abstractmethod
from collections import deque
from typing import Any, Protocol

import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.messages import SIMULATED, Control, ScanTable, Sensor
from rtcontrol.interfaces.protocols import DEAD_MAN_S
from rtcontrol.physics.profiles import PROFILES
from rtcontrol_drivers.simulated.darkfield import Darkfield
from rtcontrol_drivers.simulated.microscope import Microscope
from rtcontrol_drivers.simulated.optics import Optics
from rtcontrol_drivers.simulated.sample import Sample
from rtcontrol_drivers.simulated.settings import RigSettings, SimulatedSettings

_DARK = np.zeros((0, 3))
_MAX_SUBFRAME_S = 2e-3  # an exposure up to this long shows no motion blur
_MAX_SUBFRAMES = 8
_MAX_GAP_S = 2.0
_MIN_EXPOSURE_MS = 0.01


class Specimen(Protocol):
    positions_um: Array  # (n, 2), of the moving particles
    kinds: Array

    def advance(self, seconds: float, foci: Array) -> None: ...


def sensor_for(settings: RigSettings) -> Sensor:
    exposure_s, size_px = min(settings.exposure_ms / 1000, 1 / settings.fps), (settings.width_px, settings.height_px)
    return Sensor(SIMULATED, *size_px, "uint16", settings.pixel_size_um, settings.fps, exposure_s)


class BaseWorld(ABC):
    """A sample lit by the deflector. `time_s` is the start time, on the clock that stamps the scan tables."""

    def __init__(self, settings: RigSettings, sample: Specimen, time_s: float) -> None:
        self.sensor, self.sample = sensor_for(settings), sample
        self.exposure_s = self.sensor.exposure_s
        self.optics = Optics(settings.beam, self.sensor.field_um)
        self._delay_s = settings.beam.delay_ms / 1000
        self.time_s = self._start_s = time_s
        self._pending: deque[tuple[float, Array]] = deque()
        self.foci = _DARK  # the light on the sample now: rows of x and y in µm and power in mW
        self._dark_at_s = self._last_lit_s = -math.inf

    @property
    def controls(self) -> dict[str, Control]:
        return {"exposure_ms": Control(1000 * self.exposure_s, _MIN_EXPOSURE_MS, 1000 / self.sensor.fps)}

    def set_exposure(self, exposure_ms: float) -> None:
        self.exposure_s = exposure_ms / 1000

    def receive(self, table: ScanTable) -> None:
        self._pending.append((table.written_ns / 1e9 + self._delay_s, self.optics.foci(table.volts)))

    def advance(self, until_s: float) -> list[Array]:
        """Run the physics up to `until_s`. Returns the foci of that interval, with energy in place of power."""
        doses = []
        self.time_s = max(self.time_s, until_s - _MAX_GAP_S)  # skips a long gap, as after host sleep
        while self.time_s < until_s:
            while self._pending and self._pending[0][0] <= self.time_s:
                since_s, self.foci = self._pending.popleft()
                # The dead-man timer starts when the table was written, so an old table cannot reset it.
                self._dark_at_s = since_s + DEAD_MAN_S
            if self.time_s >= self._dark_at_s:
                self.foci = _DARK
            end_s = min(until_s, self._pending[0][0] if self._pending else math.inf)
            if len(self.foci):
                end_s = self._last_lit_s = min(end_s, self._dark_at_s)
                doses.append(self.foci * (1, 1, end_s - self.time_s))
            self.sample.advance(end_s - self.time_s, self.foci)
            self.time_s = end_s
        return doses

    @abstractmethod
    def expose(self, until_s: float) -> Array:
        """The frame whose exposure ends at this time. Valid until the next call."""

    @abstractmethod
    def particles(self) -> list[dict[str, Any]]: ...

    def in_view(self) -> Array:
        """For each row of the sample's positions, whether the camera can see all of that particle."""
        return np.ones(len(self.sample.kinds), bool)

    def truth(self) -> dict[str, Any]:
        beam_on = self.time_s - self._last_lit_s < 1 / self.sensor.fps
        return {"time_s": self.time_s - self._start_s, "beam_on": beam_on, "particles": self.particles()}


class World(BaseWorld):
    """Swimmers and tracers in darkfield."""

    sample: Sample

    def __init__(self, settings: SimulatedSettings, time_s: float = 0.0) -> None:
        motion, noise = np.random.default_rng(settings.seed).spawn(2)
        super().__init__(settings, Sample(settings, motion), time_s)
        self._microscope = settings.microscope and Microscope(settings, settings.microscope, self.sample, noise)
        self._camera = self._microscope or Darkfield(settings, self.sample, noise)
        self._was_in_view = self.in_view()
        self._visits = self._was_in_view.astype(int)

    def expose(self, until_s: float) -> Array:
        exposure_s = self.exposure_s
        self.advance(until_s - exposure_s)
        count = min(_MAX_SUBFRAMES, math.ceil(exposure_s / _MAX_SUBFRAME_S))
        subframes, doses = [], [_DARK]
        for n in range(count):
            doses += self.advance(until_s - exposure_s * (1 - (n + 0.5) / count))
            subframes.append((self.sample.positions_um.copy(), self.sample.angles.copy()))
        doses += self.advance(until_s)
        self._count_visits()
        foci = np.concatenate(doses) / (1, 1, exposure_s)
        return self._camera.render(subframes, foci, exposure_s / self.sensor.exposure_s)

    def in_view(self) -> Array:
        return self.sample.in_frame() & (self._microscope.in_view() if self._microscope else True)

    def particles(self) -> list[dict[str, Any]]:
        self._count_visits()
        columns = (self.sample.kinds, self.sample.positions_um, self._was_in_view, self._visits)
        return [
            {"id": n, "class": PROFILES[kind], "x_um": x, "y_um": y, "in_view": in_view, "visit": visit}
            for n, (kind, (x, y), in_view, visit) in enumerate(zip(*(each.tolist() for each in columns), strict=True))
        ]

    def _count_visits(self) -> None:
        in_view = self.in_view()
        self._visits += in_view & ~self._was_in_view
        self._was_in_view = in_view
