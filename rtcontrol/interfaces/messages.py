"""What passes between the stages. Times are `time.perf_counter_ns` on the host unless they say otherwise."""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError

CAMERA_CONTROLS = ("exposure_ms", "gain")
REPLAY, SIMULATED = "replay", "simulated"  # reserved names of sensors, which recordings and calibrations store
GOAL_SLOTS = ("pattern", "rule", "velocities", "regulation", "own")


class Sensor(msgspec.Struct, frozen=True):
    """A camera's frames, and where they lie on its chip and in the sample."""

    name: str  # model and serial number, which a calibration is tied to
    width_px: int
    height_px: int
    dtype: str  # NumPy's name for the type of a pixel
    pixel_size_um: float  # of a frame's pixel, in the sample
    fps: float
    exposure_s: float
    corner_px: tuple[int, int] = (0, 0)  # the region of interest's first column and row, in unbinned pixels
    binning: int = 1
    triggered: bool = False  # frames come when something outside asks, so silence is no failure
    assumed: tuple[str, ...] = ()  # which of "pixel_size_um" and "fps" a replay had to make up
    filmed_fps: float | None = None  # the rate that a replayed file states, at whatever pace it is played

    @property
    def field_um(self) -> tuple[float, float]:
        return self.width_px * self.pixel_size_um, self.height_px * self.pixel_size_um

    @property
    def is_replay(self) -> bool:
        return self.name == REPLAY

    @property
    def sees_the_sample(self) -> bool:
        return self.name not in (REPLAY, SIMULATED)

    @property
    def filmed_period_s(self) -> float | None:
        """The true time between a replay's frames, at whatever pace it is played. None for a live camera."""
        return 1 / (self.filmed_fps or self.fps) if self.is_replay else None

    @property
    def known_corner_px(self) -> tuple[int, int] | None:
        """Few files say where on the sensor their frames lay."""
        return None if self.is_replay and not any(self.corner_px) else self.corner_px

    def contains(self, points_um: Array) -> Array:
        """Which of the points (…, 2) lie in the field. NaN does not."""
        width, height = self.field_um
        x, y = points_um[..., 0], points_um[..., 1]
        return (x >= 0) & (x <= width) & (y >= 0) & (y <= height)


class Control(msgspec.Struct, frozen=True):
    """A camera setting that can change while it runs, as the camera reads it back."""

    value: float
    low: float
    high: float


class Stamps(msgspec.Struct, frozen=True):
    """A frame's identity, and when it passed each stage."""

    frame: int
    exposed_ns: int  # the end of the exposure
    camera_ns: int | None = None  # the camera's own clock, where it has one
    taken_ns: int = 0  # inference took it from the ring
    analysed_ns: int = 0
    recording: int = 0  # the recording that it belongs to, if any
    covers: int = 1  # the frames that its result stands for: itself, and those before that gave none
    period_s: float | None = None  # between exposures; None while it is being measured. Drivers leave it unset


class Pushes(msgspec.Struct, frozen=True):
    """The light that is on particles, which a tracker may allow for."""

    ids: Array  # (n,), of their tracks
    aimed_mw: Array  # (n, 2): the power, along the direction in which it should push


class Frame(msgspec.Struct, frozen=True):
    pixels: Array  # (rows, columns)
    stamps: Stamps
    armed: bool = False
    pushes: Pushes | None = None  # the newest that were known when it was taken for analysis


class Result(msgspec.Struct, frozen=True):
    stamps: Stamps
    stale_after_s: float  # counted from the end of the exposure; no light is based on it after that
    tables: dict[str, Array] = {}  # structured arrays
    images: dict[str, Array] = {}


class Spots(msgspec.Struct, frozen=True):
    """Where the laser should be, and how strongly on average over a scan."""

    positions_um: Array  # (n, 2)
    power_mw: Array  # (n,), at the sample
    owners: Array  # (n,): the id of the particle that each spot is meant for; negative for none
    aims: Array  # (n, 2): the unit vector along which it should push that particle

    @classmethod
    def at(cls, positions_um: ArrayLike, power_mw: ArrayLike) -> "Spots":
        """Spots that are meant for no particle. The power is one number, or one for each."""
        positions = np.array(positions_um, float).reshape(-1, 2)
        count = len(positions)
        return cls(positions, np.full(count, power_mw, float), np.full(count, -1), np.zeros((count, 2)))

    @classmethod
    def none(cls) -> "Spots":
        return cls.at([], 0.0)

    @property
    def pushes(self) -> Pushes:
        owned = self.owners >= 0
        return Pushes(self.owners[owned], self.aims[owned] * self.power_mw[owned, None])


class Command(msgspec.Struct, frozen=True):
    """Spots that were really sent, after the safety gate. They shine until the next command."""

    time_s: float
    spots: Spots


class ScanTable(msgspec.Struct, frozen=True):
    """One cycle of the beam, which a deflector repeats until it gets the next. No rows means dark."""

    volts: Array  # (slots, 3): x, y and amplitude
    dwell_s: float  # for each slot
    written_ns: int

    @classmethod
    def dark(cls, written_ns: int) -> "ScanTable":
        return cls(np.zeros((0, 3)), 10e-6, written_ns)


class Scanning(msgspec.Struct, frozen=True):
    """What a deflector makes of a dwell: whole samples, the first of which are dark while the beam jumps."""

    sample_s: float = 0.0
    blank_samples: int = 0
    deflects: bool = True  # otherwise only its power is set

    def samples(self, dwell_s: float) -> int:
        return round(dwell_s / self.sample_s)

    def duty(self, dwell_s: float) -> float:
        """The lit share of a dwell."""
        return 1 - self.blank_samples / self.samples(dwell_s) if self.blank_samples else 1.0

    def check(self, dwell_s: float) -> None:
        if self.blank_samples and self.samples(dwell_s) < 2 * self.blank_samples:
            blank_us = 1e6 * self.blank_samples * self.sample_s
            raise InputError(
                f"dwell_us: {1e6 * dwell_s:g} is too short for this beam and card. Each jump is dark for "
                f"{blank_us:.3g} µs, so the shortest dwell is {2 * blank_us:.3g} µs"
            )


class LiveSettings(msgspec.Struct, frozen=True):
    """The settings that may change while the rig runs."""

    power_mw: float
    particle_power_mw: float
    focus_offset_um: float | None
    dwell_us: float
    threshold: float | None
    exposure_ms: float | None = None  # None where the camera has no such control
    gain: float | None = None
    own: dict[str, Any] = {}  # those that the analyzer and the policy declare

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in msgspec.structs.asdict(self).items() if name != "own"} | self.own

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "LiveSettings":
        own = {name: value for name, value in values.items() if name not in cls.__struct_fields__}
        return cls(**{name: values[name] for name in values.keys() - own}, own=own)


class Goal(msgspec.Struct, frozen=True):
    """What the user has asked for, as the bodies that were accepted, each with the time of its arrival."""

    pattern: dict[str, Any] | None = None
    rule: dict[str, Any] | None = None
    since_s: float = 0.0
    velocities: dict[str, Any] | None = None
    velocities_since_s: float = 0.0
    regulation: dict[str, Any] | None = None
    sample: int = 0  # how often the user has said that the sample is new
    own: dict[str, Any] | None = None  # the body of `PUT /goal`, for a policy with a goal of its own

    def changed(self, slot: str, body: dict[str, Any] | None, now_s: float | None) -> "Goal":
        time = "velocities_since_s" if slot == "velocities" else "since_s"
        return msgspec.structs.replace(self, **{slot: body}, **({} if now_s is None else {time: now_s}))


class Playback(msgspec.Struct, frozen=True):
    """The requested state of a replay."""

    paused: bool = False
    frame: int = 0  # where the last seek went
    seeks: int = 0  # how many there have been, so that the same frame can be sought twice


class Window(msgspec.Struct, frozen=True):
    """A part of the field, and the size of a picture of it."""

    x_um: float  # of its top left corner
    y_um: float
    width_um: float
    width_px: int
    height_px: int
