"""Save a table of tracks for other programs: as TrackMate's XML, or as GEFF."""

import itertools
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple
from xml.sax.saxutils import quoteattr

import numpy as np
import pandas as pd

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.extras import import_extra
from rtcontrol.storage import output_formats as formats
from rtcontrol.storage.images import SOFTWARE
from rtcontrol.storage.outputs import atomic_write, replacing_folder
from rtcontrol.storage.videos.video import Video

FORMAT_VERSION = 1
_NEEDED = ["frame", "particle", "x", "y"]
_LENGTHS = ("x", "y", "radius", "error")  # in pixels in the table
_DEFAULT_RADIUS_PX = 2.0
# TrackMate's name and dimension for each column.
_SPOT_FEATURES = {
    "x": ("POSITION_X", "POSITION"),
    "y": ("POSITION_Y", "POSITION"),
    "z": ("POSITION_Z", "POSITION"),
    "t": ("POSITION_T", "TIME"),
    "frame": ("FRAME", "NONE"),
    "radius": ("RADIUS", "LENGTH"),
    "confidence": ("QUALITY", "QUALITY"),
    "visible": ("VISIBILITY", "NONE"),
    "particle": ("PARTICLE", "NONE"),
    "angle": ("ANGLE", "ANGLE"),
    "intensity": ("INTENSITY", "INTENSITY"),
    "error": ("POSITION_ERROR", "LENGTH"),
}


class _Graph(NamedTuple):
    """Each detection is a node, whose id is its row. An edge joins it to the next detection of its track."""

    nodes: pd.DataFrame  # in the order of the frames, with the time `t`
    edges: Array  # (n, 2), in the order of the tracks
    pixel_um: tuple[float, float] | None  # if known, lengths are in µm
    has_seconds: bool  # otherwise `t` is the frame number


def write_tracks(path: Path, tracks: pd.DataFrame, video: Video | None = None) -> None:
    """TrackMate opens `video` with the tracks, if it is a TIFF."""
    graph = _graph(tracks)
    if formats.track_format(path) is formats.GEFF:
        _write_geff(path, graph)
    else:
        with atomic_write(path) as partial, partial.open("w", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in _trackmate_lines(graph, video))


def _graph(tracks: pd.DataFrame) -> _Graph:
    if missing := [name for name in _NEEDED if name not in tracks]:
        raise InputError(f"The table of tracks has no column {missing[0]}. It needs {', '.join(_NEEDED)}.")
    nodes = tracks.reset_index(drop=True)
    numbers = nodes[_NEEDED].apply(pd.to_numeric, errors="coerce").to_numpy(float)
    if not np.isfinite(numbers).all() or (numbers[:, :2] % 1).any() or (numbers[:, :2] < 0).any():
        raise InputError("In the table of tracks, x and y must be numbers, and frame and particle integers from 0.")
    nodes = nodes.astype({"frame": int, "particle": int, "x": float, "y": float})
    if (twice := nodes.duplicated(["frame", "particle"])).any():
        frame, particle = nodes.loc[twice, ["frame", "particle"]].iloc[0]
        raise InputError(f"The table of tracks has particle {particle} twice in frame {frame}.")
    nodes, pixel_um = nodes.sort_values("frame", kind="stable", ignore_index=True), None
    if {"x_um", "y_um"} <= set(nodes):
        width_um, height_um = (_ratio(nodes[f"{axis}_um"], nodes[axis]) for axis in "xy")
        nodes = nodes.assign(**{name: nodes[name] * width_um for name in _LENGTHS if name in nodes})
        nodes["x"], nodes["y"], pixel_um = nodes.pop("x_um"), nodes.pop("y_um"), (width_um, height_um)
    nodes["t"] = (nodes.pop("time_s") if (has_seconds := "time_s" in nodes) else nodes["frame"]).astype(float)
    order = np.argsort(particles := nodes["particle"].to_numpy(), kind="stable")
    edges = np.column_stack([order[:-1], order[1:]])[np.diff(particles[order]) == 0]
    return _Graph(nodes, edges, pixel_um, has_seconds)


def _ratio(scaled: "pd.Series[float]", plain: "pd.Series[float]") -> float:
    return float(f"{scaled.abs().sum() / total:.7g}") if (total := plain.abs().sum()) else 1.0


def _write_geff(path: Path, graph: _Graph) -> None:
    geff, nodes = import_extra("geff", "geff"), graph.nodes
    space = {"type": "space", "unit": "micrometer" if graph.pixel_um else "pixel"}
    time = {"name": "t", "type": "time", "unit": "second" if graph.has_seconds else "frame"}
    metadata = geff.GeffMetadata(
        directed=True,
        axes=[time, {"name": "y", **space}, {"name": "x", **space}],
        node_props_metadata={},
        edge_props_metadata={},
        sphere="radius" if "radius" in nodes else None,
        track_node_props={"tracklet": "particle"},
        extra={SOFTWARE: {"format_version": FORMAT_VERSION, "version": version("rtcontrol")}},
    )
    columns = {str(name): {"values": _plain(column.to_numpy()), "missing": None} for name, column in nodes.items()}
    with replacing_folder(path) as partial:
        write = import_extra("geff.core_io", "geff").write_arrays
        write(partial, np.arange(len(nodes), dtype=np.uint64), columns, graph.edges.astype(np.uint64), {}, metadata)


def _plain(values: Array) -> Array:
    return values if values.dtype.kind in "buif" else values.astype(str)


def _trackmate_lines(graph: _Graph, video: Video | None) -> Iterator[str]:
    usual = {"z": 0.0, "radius": _DEFAULT_RADIUS_PX * (graph.pixel_um or (1,))[0], "confidence": 1.0, "visible": 1}
    nodes = graph.nodes.assign(**{name: value for name, value in usual.items() if name not in graph.nodes})
    columns = [name for name in _SPOT_FEATURES if name in nodes and (nodes.empty or nodes[name].notna().any())]
    units = {"spatialunits": "micron" if graph.pixel_um else "pixel"}
    yield '<?xml version="1.0" encoding="UTF-8"?>\n<TrackMate version="7.0.0">'
    yield f"<Log>Written by {SOFTWARE} {version('rtcontrol')}, format {FORMAT_VERSION}.</Log>"
    yield f"<Model {_attributes(units | {'timeunits': 'sec' if graph.has_seconds else 'frame'})}>"
    yield "<FeatureDeclarations>"
    integers = ("frame", "visible", "particle")
    yield from _declarations("Spot", [(*_SPOT_FEATURES[name], name in integers) for name in columns])
    yield from _declarations("Edge", [(f"SPOT_{end}_ID", "NONE", True) for end in ("SOURCE", "TARGET")])
    yield from _declarations("Track", [(name, "NONE", True) for name in ("TRACK_ID", "TRACK_INDEX", "NUMBER_SPOTS")])
    yield f'</FeatureDeclarations>\n<AllSpots nspots="{len(nodes)}">'
    names = [_SPOT_FEATURES[name][0] for name in columns]
    labels = nodes["class"] if "class" in nodes else itertools.repeat("particle")
    rows = zip(itertools.count(), nodes["frame"], nodes["particle"], labels, nodes[columns].itertuples(index=False))
    for frame, spots in itertools.groupby(rows, lambda row: row[1]):
        yield f'<SpotsInFrame frame="{frame}">'
        for number, _, particle, label, values in spots:
            features = " ".join(
                f'{name}="{value:.10g}"' for name, value in zip(names, values, strict=True) if value == value
            )
            yield f'<Spot ID="{number}" name={quoteattr(f"{label} {particle}")} {features} />'
        yield "</SpotsInFrame>"
    yield "</AllSpots>\n<AllTracks>"
    particles, starts = np.unique(nodes["particle"].to_numpy()[graph.edges[:, 0]], return_index=True)
    for index, (particle, edges) in enumerate(zip(particles, np.split(graph.edges, starts[1:]), strict=False)):
        track = {"TRACK_ID": particle, "TRACK_INDEX": index, "NUMBER_SPOTS": len(edges) + 1}
        yield f'<Track name="Track_{particle}" {_attributes(track)}>'
        yield from (f'<Edge SPOT_SOURCE_ID="{source}" SPOT_TARGET_ID="{target}" />' for source, target in edges)
        yield "</Track>"
    yield "</AllTracks>\n<FilteredTracks>"
    yield from (f'<TrackID TRACK_ID="{particle}" />' for particle in particles)
    yield "</FilteredTracks>\n</Model>\n<Settings>"
    yield from _settings(graph, video)
    yield '</Settings>\n<GUIState state="ConfigureViews" />\n</TrackMate>'


def _declarations(kind: str, features: list[tuple[str, str, bool]]) -> Iterator[str]:
    yield f"<{kind}Features>"
    for feature, dimension, is_integer in features:
        names = dict.fromkeys(("name", "shortname"), feature.replace("_", " ").capitalize())
        described = {"feature": feature, **names, "dimension": dimension, "isint": str(is_integer).lower()}
        yield f"<Feature {_attributes(described)} />"
    yield f"</{kind}Features>"


def _settings(graph: _Graph, video: Video | None) -> Iterator[str]:
    """Without a file that it can open, TrackMate shows the tracks on a blank image of this size."""
    nodes, pixel = graph.nodes, graph.pixel_um or (1.0, 1.0)
    width, height = (int(nodes[["x", "y"]].to_numpy().max(axis=0, initial=0)[n] / pixel[n]) + 2 for n in (0, 1))
    frames, place = int(nodes["frame"].to_numpy().max(initial=0)) + 1, {"filename": "", "folder": ""}
    if video:
        height, width = video.whole_shape or video.first().shape
        if video.path.suffix.lower() in (".tif", ".tiff"):
            place = {"filename": video.path.name, "folder": str(video.path.absolute().parent)}
    sizes = {"width": width, "height": height, "nslices": 1, "nframes": frames}
    steps = {"pixelwidth": pixel[0], "pixelheight": pixel[1], "voxeldepth": 1.0}
    yield f"<ImageData {_attributes(place | sizes | steps | {'timeinterval': _ratio(nodes['t'], nodes['frame'])})} />"
    ends = {"xend": width - 1, "yend": height - 1, "zend": 0, "tend": frames - 1}
    yield f"<BasicSettings {_attributes({f'{axis}start': 0 for axis in 'xyzt'} | ends)} />"
    yield '<InitialSpotFilter feature="QUALITY" value="0.0" isabove="true" />'
    yield "<SpotFilterCollection />\n<TrackFilterCollection />"
    yield "<AnalyzerCollection><SpotAnalyzers /><EdgeAnalyzers /><TrackAnalyzers /></AnalyzerCollection>"


def _attributes(values: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={quoteattr(str(value))}" for name, value in values.items())
