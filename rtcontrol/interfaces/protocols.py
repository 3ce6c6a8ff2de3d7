"""The four kinds of plug-in. Each is a class with a `Settings` model, found by name or as `module:Class`.

Optional members are listed below each protocol, with their defaults. An analyzer or a policy may list the state that it
accumulates in `remembers`; see `rtcontrol.interfaces.state`.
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

# The ZeroMQ addresses of the running instance. Only the simulator needs them, to link its camera and deflector.
Addresses = Mapping[str, str]

DEAD_MAN_S = 0.05
Members = TypeVar("Members", bound=NamedTuple)


def optional(members: type[Members], plugin: object) -> Members:
    """The optional members of a plug-in or of its class, with the defaults for those that it lacks."""
    return members._make(getattr(plugin, name, default) for name, default in members._field_defaults.items())


class CameraSettings(Strict):
    pixel_size_um: float = Field(gt=0, description="The size of one pixel in the sample", examples=[0.065])


class Camera(Protocol):
    """Created in the camera process. The constructor opens the device, or raises `InputError`."""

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
    remarks: Sequence[str] = ()  # notices for the user, such as that the sensor is still warm
    simulated: bool = False
    refill_s: float | None = None  # of a deflector whose buffer the host refills: the time in device calls per refill
    restarts: int = 0  # of such a deflector, after buffer underruns with the beam off


class DriverSettingsMembers(NamedTuple):
    wiring: str | None = None  # of a deflector; a change invalidates the calibration
    every_frame: bool = False  # a `Playable` camera waits for the analyzer
    lead_ms: float | None = None  # of a deflector: how long its queued samples last
    check_volts: Callable[[float, float], None] | None = None  # may refuse the largest deflection and amplitude volts


@runtime_checkable
class Adjustable(Protocol):
    """A camera may offer `exposure_ms`, `gain` or both to `PATCH /settings`."""

    @property
    def controls(self) -> dict[str, Control]: ...

    def adjust(self, name: str, value: float) -> None:
        """Called before `start`, or between reads. Raises `InputError` if the camera did not take the value."""


@runtime_checkable
class Playable(Protocol):
    """A camera that plays a file. It may pause, is never restarted, and never drives a real deflector."""

    def play(self, playback: Playback) -> None:
        """Called between reads, whenever the playback changes."""

    def progress(self) -> dict[str, Any]:
        """The `frame` last delivered, and how many `frames` there are if that is known."""


class Analyzer(Protocol):
    """Created in the inference process. The constructor also warms up, so that the first frame is not slow."""

    Settings: ClassVar[type[Strict]]
    takes_every_frame: bool  # otherwise it gets the newest, and those between are skipped
    provider: str  # the device that it runs on
    classes: Sequence[str]  # the object classes that it distinguishes, if any

    def __init__(self, settings: Any, sensor: Sensor) -> None: ...

    def analyse(self, frame: Frame, live: LiveSettings) -> Result | None:
        """None means that there is no result yet.

        The frame rate may differ from the sensor's, and change. `frame.stamps.period_s` is as it was measured.
        """


SLOW_ANALYSIS_S = 60.0  # the longest time for a frame, for a lab's own function or network


class AnalyzerMembers(NamedTuple):
    outputs: Sequence[Output] | None = None  # class attribute. None skips the check of the policy's needs
    LiveSettings: type[Strict] | None = None  # of the class or its settings: extra keys of `PATCH /settings`
    measures: Sequence[str] = ()  # the values that can be regulated. If it lists any, all others are refused
    max_analysis_s: float = 0.0  # a frame may take this long, plus 2 s, before the process counts as frozen
    about: Mapping[str, Any] = {}  # plain values for `/status`. `view` names its view; `summary` is shown after a run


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
    """An analyzer may accumulate its own image, for `GET /picture`."""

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
    """Created in the controller process. All its spots go through the safety gate."""

    Settings: ClassVar[type[Strict]]

    def __init__(self, settings: Any, sensor: Sensor) -> None: ...

    def aim(self, goal: Goal) -> None:
        """Called before the first step, and whenever the goal changes."""

    def step(self, result: Result, now_s: float, sent: Sequence[Command], live: LiveSettings) -> Spots:
        """Called for each fresh result while the laser is armed. If it raises, the beam is blanked.

        `sent` holds the recent commands, oldest first. Their times and `now_s` say when the light takes effect, on the
        clock of the frame stamps.
        """

    def status(self) -> dict[str, Any]:
        """Plain values for `/status`. Called a few times a second."""


class PolicyMembers(NamedTuple):
    """Optional class attributes of a policy."""

    needs: Sequence[str] = ()  # names of the analyzer's outputs
    goals: Sequence[Any] | None = None  # subclasses of `GoalRequest`. None means a pattern
    LiveSettings: type[Strict] | None = None  # as for an analyzer
    queries: Mapping[str, Callable[[Any], Any]] = {}  # each answers `GET /NAME` from the policy's settings
    view: Path | None = None  # a JavaScript module with its dashboard panel, for an analysis without a view
    is_default: bool = False  # an analysis gets the built-in default policy that uses most of its outputs


class Deflector(Protocol):
    """Created in the controller process, with the beam off."""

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
    """A deflector with its own sample clock may report its blanking and its output delay."""

    scanning: Scanning
    lead_s: float  # the delay from writing the newest table to its output


@runtime_checkable
class Interlocked(Protocol):
    def interlock_opened(self) -> bool:
        """Whether the interlock is open, or was since the last call. The deflector stays dark until this call."""
