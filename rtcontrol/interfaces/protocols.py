"""The four kinds of plug-in. Each is a class with a `Settings` model, found by name or as `module:Class`.

The members that a plug-in may leave out are listed below its protocol, with their defaults. An analyzer or a policy
that learns as it runs may also list that state in `remembers`; see `rtcontrol.interfaces.state`.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar, runtime_checkable

from pydantic import Field

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.declarations import Output
from rtcontrol.interfaces.messages import (
    Command,
    Control,
    Frame,
    Goal,
    LiveSettings,
    Playback,
    Result,
    Scanning,
    ScanTable,
    Sensor,
    Spots,
    Window,
)
from rtcontrol.interfaces.validation import Strict as Strict

# The ZeroMQ addresses of the running instance. Only the simulator needs them, to join its two halves.
Addresses = Mapping[str, str]

DEAD_MAN_S = 0.05
Members = TypeVar("Members", bound=NamedTuple)


def optional(members: type[Members], plugin: object) -> Members:
    """The optional members of a plug-in or of its class, with the defaults for those that it lacks."""
    return members._make(getattr(plugin, name, default) for name, default in members._field_defaults.items())


class CameraSettings(Strict):
    pixel_size_um: float = Field(gt=0, description="One pixel of a frame, in the sample", examples=[0.065])


class Camera(Protocol):
    """Made in the camera process. The constructor opens the device and raises `InputError` if it cannot."""

    Settings: ClassVar[type[Strict]]
    sensor: Sensor

    def __init__(self, settings: Any, addresses: Addresses) -> None: ...

    def start(self) -> None:
        """Begin acquiring. Called once, when every reader is ready."""

    def read(self, timeout_s: float) -> Frame | None:
        """The next frame, or None if none came in time. Raises `EOFError` at the end of a recording.

        Frames count from 0, and one that was lost leaves a gap. The pixels need only stay valid until the next call.
        """

    def close(self) -> None:
        """Release the device. May be called twice."""


class DriverMembers(NamedTuple):
    remarks: Sequence[str] = ()  # what a camera's user should know, such as that its sensor is still warm
    simulated: bool = False


class DriverSettingsMembers(NamedTuple):
    wiring: str | None = None  # of a deflector. A calibration holds only while it stays the same
    every_frame: bool = False  # a `Playable` camera waits for the analyzer


@runtime_checkable
class Adjustable(Protocol):
    """A camera may offer `exposure_ms`, `gain` or both to `PATCH /settings`."""

    @property
    def controls(self) -> dict[str, Control]: ...

    def adjust(self, name: str, value: float) -> None:
        """Called before `start`, or between reads. Raises `InputError` if the camera did not take the value."""


@runtime_checkable
class Playable(Protocol):
    """A camera that plays a file. It may fall silent, is never restarted, and never drives a real deflector."""

    def play(self, playback: Playback) -> None:
        """Called between reads, whenever the playback changes."""

    def progress(self) -> dict[str, Any]:
        """The `frame` last delivered, and how many `frames` there are if that is known."""


class Analyzer(Protocol):
    """Made in the inference process. The constructor also warms up, so that the first frame is not slow."""

    Settings: ClassVar[type[Strict]]
    takes_every_frame: bool  # otherwise it gets the newest, and those between are skipped
    provider: str  # what it runs on
    classes: Sequence[str]  # of what it finds, if it tells any apart

    def __init__(self, settings: Any, sensor: Sensor) -> None: ...

    def analyse(self, frame: Frame, live: LiveSettings) -> Result | None:
        """None means that there is no result yet.

        The frame rate may differ from the sensor's, and change. `frame.stamps.period_s` is as it was measured.
        """


class AnalyzerMembers(NamedTuple):
    outputs: Sequence[Output] | None = None  # on the class. With None, no policy's needs can be checked
    LiveSettings: type[Strict] | None = None  # on the class: further keys of `PATCH /settings`, given in `live.own`
    measures: Sequence[str] = ()  # the values that can be regulated. If it lists any, all others are refused
    about: Mapping[str, Any] = {}  # plain values for `/status`. `view` names its view, and `summary` ends a run


@runtime_checkable
class Hurrying(Protocol):
    """An analyzer may defer work until its result has been sent. It reads the pixels in place, and keeps none."""

    def afterwards(self, frame: Frame) -> None:
        """Called after each `analyse`, with the same frame."""


def analyse_fully(analyzer: Analyzer, frame: Frame, live: LiveSettings) -> Result | None:
    """Analyse a frame and run its deferred work at once, for offline use."""
    result = analyzer.analyse(frame, live)
    if isinstance(analyzer, Hurrying):
        analyzer.afterwards(frame)
    return result


@runtime_checkable
class Picturing(Protocol):
    """An analyzer may build up a picture of its own, for `GET /picture`."""

    def picture(self, window: Window) -> Array:
        """BGR uint8. Called from another thread, while frames are analysed."""

    def clear(self) -> None:
        """Called between frames."""


class Exporter(Protocol):
    """Writes the results of `rtcontrol analyse`. The file at `path` becomes the output once `finish` has returned."""

    def __init__(self, path: Path, sensor: Sensor) -> None: ...

    def add(self, result: Result) -> None: ...

    def finish(self) -> None: ...


class Policy(Protocol):
    """Made in the controller process. Whatever it returns passes the safety gate."""

    Settings: ClassVar[type[Strict]]

    def __init__(self, settings: Any, sensor: Sensor) -> None: ...

    def aim(self, goal: Goal) -> None:
        """Called before the first step, and whenever the goal changes."""

    def step(self, result: Result, now_s: float, sent: Sequence[Command], live: LiveSettings) -> Spots:
        """Called for each fresh result while the laser is armed. If it raises, the beam is blanked.

        `sent` holds the recent commands, oldest first. Their times, like `now_s`, are those at
        which their light shows on the clock of the frames' stamps.
        """

    def status(self) -> dict[str, Any]:
        """Plain values for `/status`. Called a few times a second."""


class PolicyMembers(NamedTuple):
    """All are on the class."""

    needs: Sequence[str] = ()  # names of the analyzer's outputs
    goals: Sequence[Any] | None = None  # subclasses of `GoalRequest`. None means a pattern
    LiveSettings: type[Strict] | None = None  # as for an analyzer
    queries: Mapping[str, Callable[[Any], Any]] = {}  # each answers `GET /NAME` from the policy's settings
    is_default: bool = False  # of the built-in defaults, an analysis gets the one that uses the most of its outputs


class Deflector(Protocol):
    """Made in the controller process, and dark from the start."""

    Settings: ClassVar[type[Strict]]

    def __init__(self, settings: Any, addresses: Addresses) -> None: ...

    def write(self, table: ScanTable) -> None:
        """Repeat this table from now on, without blocking. Raise if the device has failed.

        The receiving side must go dark by itself `DEAD_MAN_S` after the last table.
        """

    def close(self) -> None:
        """Turn the light off, then release the device. May be called twice."""


@runtime_checkable
class Clocked(Protocol):
    """A deflector whose output runs on a clock of its own may say what that costs in light and in time."""

    scanning: Scanning
    lead_s: float  # from the newest table's writing to its light


@runtime_checkable
class Buffered(Protocol):
    """A deflector whose buffer the host must keep filled may tell `rtcontrol doctor` how well that goes."""

    @property
    def refill_s(self) -> float:
        """The time that the device's own calls take from one refill to the next."""

    @property
    def restarts(self) -> int:
        """How often it has fallen behind in the dark, and started again."""


@runtime_checkable
class Interlocked(Protocol):
    def interlock_opened(self) -> bool:
        """Whether it is open, or has been since the last call. The deflector itself stays dark until this is asked."""


@runtime_checkable
class RangeLimited(Protocol):
    """A deflector's settings may refuse the rig file's limits before anything is opened."""

    def check_volts(self, deflection_v: float, amplitude_v: float) -> None: ...
