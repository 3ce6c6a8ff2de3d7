"""Plug-in declarations. `rtcontrol --help` loads this module, so it has no slow imports."""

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

    camera: str  # a simulated camera; this analysis is its default
    defaults: Mapping[str, Any] = {}  # analyzer settings for every rig with that camera
    settings: Mapping[str, Any] = {}  # extra settings for the demo
    goal: tuple[str, dict[str, Any]] | None = None  # its slot and its body
    counts: Sequence[str] = ()  # camera settings that `bench` lowers for a smaller frame
    bench_cases: Sequence[tuple[int, float]] = ()  # extra `bench` cases: frame side in pixels, and frame rate


class Analysis(NamedTuple):
    """Code may be given as "module:name", which is imported only when it is needed."""

    analyzer: type | str
    default_policy: str | None = None  # None chooses by the analyzer's outputs
    demo: Demo | None = None
    exporter: type | str | None = None  # for `rtcontrol analyse`; None writes CSV
    commands: Sequence[Callable[..., None] | str] = ()  # Typer commands, if the analysis is installed
    report: Callable[..., Any] | str | None = None  # adds to a recording's report, if the analysis is installed
    view: Path | None = None  # a folder of JavaScript modules for the dashboard, with an index.js
    is_default: bool = False
    routes: Callable[..., Any] | str | None = None  # takes the API's `Service`, and returns a FastAPI router


class StoredState:
    """Maps each name in a recording to its attribute, so that attributes can be renamed.

    Increase `version` when a value's meaning changes. State of another version is not restored. `formerly` maps names
    that only older recordings use to their attribute, or to None if no longer needed.
    """

    def __init__(self, version: int, formerly: Mapping[str, str | None] = {}, /, **attributes: str) -> None:
        self.version, self.formerly, self.attributes = version, formerly, attributes
