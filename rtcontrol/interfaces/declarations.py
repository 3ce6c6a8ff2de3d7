"""What a plug-in declares about itself. This imports nothing heavy, since `rtcontrol --help` reads it."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple


class Output(NamedTuple):
    """A table or an image of a result, or a column of its table `values`."""

    name: str
    kind: Literal["table", "image", "value"]
    unit: str = ""


class Demo(NamedTuple):
    """What `rtcontrol demo` and `rtcontrol bench` run."""

    camera: str  # a simulated one. A rig with it has this analysis by default
    defaults: Mapping[str, Any] = {}  # analyzer settings for every rig with that camera
    settings: Mapping[str, Any] = {}  # further ones for the demo
    goal: tuple[str, dict[str, Any]] | None = None  # its slot and its body
    counts: Sequence[str] = ()  # camera settings that `bench` lowers for a smaller frame
    harder: Sequence[tuple[int, float]] = ()  # further rows of `bench`: the frame's side and the rate


class Analysis(NamedTuple):
    """Code may be given as "module:name", which is imported only when it is needed."""

    analyzer: type | str
    default_policy: str | None = None  # None chooses by the analyzer's outputs
    demo: Demo | None = None
    exporter: type | str | None = None  # for `rtcontrol analyse`; None writes CSV
    commands: Sequence[Callable[..., None] | str] = ()  # Typer commands, if the analysis is installed
    report: Callable[..., Any] | str | None = None  # adds to the report of a recording, likewise
    view: Path | None = None  # a folder of JavaScript modules for the dashboard, with an index.js
    is_default: bool = False


class StoredState:
    """Maps each name in a recording to its attribute, so that attributes can be renamed.

    Raise `version` when the meaning of a value changes. State of another version is then not restored.
    `formerly` has the names that only earlier recordings hold, each with its attribute, or None if it is not needed.
    """

    def __init__(self, version: int, formerly: Mapping[str, str | None] = {}, /, **attributes: str) -> None:
        self.version, self.formerly, self.attributes = version, formerly, attributes
