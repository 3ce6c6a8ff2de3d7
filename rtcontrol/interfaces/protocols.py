"""The four kinds of plug-in. Each is a class with a `Settings` model, found by name or as `module:Class`.

An analyzer or a policy that learns as it runs may list that state in `remembers`; see `rtcontrol.interfaces.state`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Protocol, runtime_checkable

from pydantic import BaseModel, ConfigDict, Field

from rtcontrol.interfaces.arrays import Array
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

# The ZeroMQ addresses of the running instance. Only the simulator needs them, to join its two halves.
Addresses = Mapping[str, str]

DEAD_MAN_S = 0.05


class Strict(BaseModel):
    """The base of everything that users type: no unknown keys, no NaN and no infinity."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


class CameraSettings(Strict):
    pixel_size_um: float = Field(gt=0, description="One pixel of a frame, in the sample", examples=[0.065])


class Camera(Protocol):
    """Made in the camera process. The constructor opens the device and raises `InputError` if it cannot.

    It may list in `remarks` what its user should know, such as that its sensor is still warm.
    """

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
        """Called between reads, whenever the user's wish changes."""

    def progress(self) -> dict[str, Any]:
        """The `frame` last delivered, and how many `frames` there are if that is known."""


class Analyzer(Protocol):
    """Made in the inference process. The constructor also warms up, so that the first frame is not slow.

    It may have `about`, a dict of plain values for `/status`, in which `view` names the dashboard's view for it
    and `summary` is printed at the end of a run. If it lists the values that can be regulated in `measures`, any
    other is refused.
    """

    Settings: ClassVar[type[Strict]]
    takes_every_frame: bool  # otherwise it gets the newest, and those between are skipped
    provider: str  # what it runs on
    classes: Sequence[str]  # of what it finds, if it tells any apart

    def __init__(self, settings: Any, sensor: Sensor) -> None: ...

    def analyse(self, frame: Frame, live: LiveSettings) -> Result | None:
        """None means that there is nothing to say yet.

        The frame rate may differ from the sensor's, and change. `frame.stamps.period_s` is as it was measured.
        """


@runtime_checkable
class Hurrying(Protocol):
    """An analyzer may put work off until its result is on its way. Its pixels are lent, and it keeps none."""

    def afterwards(self, frame: Frame) -> None:
        """Called after each `analyse`, with the same frame."""


def analyse_fully(analyzer: Analyzer, frame: Frame, live: LiveSettings) -> Result | None:
    """Where nobody waits for the result."""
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
