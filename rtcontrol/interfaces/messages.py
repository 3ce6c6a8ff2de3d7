"""Messages between the stages. Times are the host's `time.perf_counter_ns` unless stated otherwise."""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError

CAMERA_CONTROLS = ("exposure_ms", "gain")
REPLAY, SIMULATED = "replay", "simulated"  # reserved sensor names, stored in recordings and calibrations


class Sensor(msgspec.Struct, frozen=True):
    """A camera's frame format, and the frames' position on the chip and scale in the sample."""

    name: str  # model and serial number, which a calibration is tied to
    width_px: int
    height_px: int
    dtype: str  # NumPy's name for the type of a pixel
    pixel_size_um: float  # of a frame's pixel, in the sample
    fps: float
    exposure_s: float
    corner_px: tuple[int, int] = (0, 0)  # the region of interest's first column and row, in unbinned pixels
    binning: int = 1
    triggered: bool = False  # externally triggered, so a lack of frames is not a failure
    assumed: tuple[str, ...] = ()  # which of "pixel_size_um" and "fps" a replay had to assume
    filmed_fps: float | None = None  # a replayed file's own rate, whatever the playback speed
    lossy_codec: str | None = None  # of a replayed file
    pixel_aspect: float = 1.0  # a pixel's width divided by its height, in a replayed file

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
        """The true time between a replay's frames, whatever the playback speed. None for a live camera."""
        return 1 / (self.filmed_fps or self.fps) if self.is_replay else None

    @property
    def known_corner_px(self) -> tuple[int, int] | None:
        """None for a replay without an offset, since few files store one."""
        return None if self.is_replay and not any(self.corner_px) else self.corner_px

    def contains(self, points_um: Array) -> Array:
        """A mask of the points (…, 2) inside the field. False for NaN."""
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
    taken_ns: int = 0  # when inference read it from the ring buffer
    analysed_ns: int = 0
    recording: int = 0  # the recording that it belongs to, if any
    covers: int = 1  # the frames that its result represents: this one, and preceding ones without a result
    period_s: float | None = None  # between exposures; None while it is being measured. Drivers leave it unset


class Pushes(msgspec.Struct, frozen=True):
    """The laser power on each particle, which a tracker may use to predict motion."""

    ids: Array  # (n,) track ids
    aimed_mw: Array  # (n, 2): power times the intended push direction


class Frame(msgspec.Struct, frozen=True):
    pixels: Array  # (rows, columns)
    stamps: Stamps
    armed: bool = False
    pushes: Pushes | None = None  # the latest known when analysis of this frame began


class Result(msgspec.Struct, frozen=True):
    stamps: Stamps
    stale_after_s: float  # from the end of the exposure; after that it must not drive the laser
    tables: dict[str, Array] = {}  # structured arrays
    images: dict[str, Array] = {}


class Spots(msgspec.Struct, frozen=True):
    """Laser spot positions, and their mean power over a scan."""

    positions_um: Array  # (n, 2)
    power_mw: Array  # (n,), at the sample
    owners: Array  # (n,): the id of each spot's particle; negative for none
    aims: Array  # (n, 2): the unit vector along which it should push that particle

    @classmethod
    def at(cls, positions_um: ArrayLike, power_mw: ArrayLike) -> "Spots":
        """Spots that belong to no particle. The power is one number, or one per spot."""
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
    """The spots that were sent after the safety gate. They stay on until the next command."""

    time_s: float
    spots: Spots


class ScanTable(msgspec.Struct, frozen=True):
    """One scan cycle, which a deflector repeats until it gets the next. No rows means beam off."""

    volts: Array  # (slots, 3): x, y and amplitude
    dwell_s: float  # for each slot
    written_ns: int

    @classmethod
    def dark(cls, written_ns: int) -> "ScanTable":
        return cls(np.zeros((0, 3)), 10e-6, written_ns)


class Scanning(msgspec.Struct, frozen=True):
    """A deflector's output timing. A dwell is a whole number of samples; the first are blanked during the jump."""

    sample_s: float = 0.0
    blank_samples: int = 0
    deflects: bool = True  # if False, only the power is controlled

    def samples(self, dwell_s: float) -> int:
        return round(dwell_s / self.sample_s)

    def duty(self, dwell_s: float) -> float:
        """The duty cycle of a dwell."""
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
    own: dict[str, Any] = {}  # settings declared by the analyzer and the policy

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in msgspec.structs.asdict(self).items() if name != "own"} | self.own

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "LiveSettings":
        own = {name: value for name, value in values.items() if name not in cls.__struct_fields__}
        return cls(**{name: values[name] for name in values.keys() - own}, own=own)


class Goal(msgspec.Struct, frozen=True):
    """The accepted request bodies, by slot. Read one as an attribute, such as `goal.pattern`. It is None if unset."""

    requests: dict[str, dict[str, Any] | None] = {}
    times_s: dict[str, float] = {}  # when each slot was last set
    sample: int = 0  # counts the user's new-sample requests

    def __getattr__(self, slot: str) -> Any:
        if slot.startswith("_"):
            raise AttributeError(slot)
        return self.requests.get(slot)

    @property
    def since_s(self) -> float:
        """When the newest request arrived."""
        return max(self.times_s.values(), default=0.0)

    def changed(self, slot: str, body: dict[str, Any] | None, now_s: float | None = None) -> "Goal":
        times_s = self.times_s if now_s is None else self.times_s | {slot: now_s}
        return Goal(self.requests | {slot: body}, times_s, self.sample)


class Playback(msgspec.Struct, frozen=True):
    """The requested state of a replay."""

    paused: bool = False
    frame: int = 0  # where the last seek went
    seeks: int = 0  # counts seeks, so that a second seek to the same frame is noticed


class Window(msgspec.Struct, frozen=True):
    """A part of the field, and the size of a picture of it."""

    x_um: float  # of its top left corner
    y_um: float
    width_um: float
    width_px: int
    height_px: int
