"""Tracks as TrackMate's XML and as GEFF, read back by the `geff` package."""

import geff
import numpy as np
import pandas as pd
import pytest
import tifffile
from geff.convert import from_trackmate_xml_to_geff
from geff.validate.data import ValidationConfig

import rtcontrol
from rtcontrol import InputError, Recording, export_tracks

# Particle 7 is missing in frame 1, and particle 3 is seen once.
TRACKS = pd.DataFrame(
    [(2, 7, 11.0, 21.0), (0, 7, 10.0, 20.0), (0, 0, 1.5, 2.5), (1, 0, 2.5, 3.5), (2, 0, 3.5, 4.5), (1, 3, 40.0, 5.0)],
    columns=["frame", "particle", "x", "y"],
).assign(radius=4.0, angle=[np.nan] * 5 + [1.0], **{"class": 'a "<µ>" & b'})
FORMATS = pytest.mark.parametrize("suffix", [".xml", ".geff"])


def read(path):
    """The nodes as a table, the edges as (particle, frame, particle, frame), and the axes' units."""
    if path.suffix == ".xml":
        from_trackmate_xml_to_geff(path, path := path.with_name("converted.geff"), overwrite=True)
    graph, metadata = geff.read(path, data_validation=ValidationConfig(graph=True, sphere=True))
    names = {"POSITION_X": "x", "POSITION_Y": "y", "POSITION_T": "t"}
    nodes = pd.DataFrame.from_dict(dict(graph.nodes(data=True)), "index").rename(
        columns=lambda n: names.get(n, n.lower())
    )
    edges = {tuple(nodes.loc[list(edge), ["particle", "frame"]].to_numpy().ravel()) for edge in graph.edges}
    return nodes.sort_values(["frame", "particle"]), edges, {axis.type: axis.unit for axis in metadata.axes}


@FORMATS
@pytest.mark.filterwarnings("ignore:.*(DisplaySettings|image|OME-Zarr units)")
@pytest.mark.parametrize("has_units", [False, True])
def test_an_outside_reader_finds_the_detections_and_their_links(tmp_path, suffix, has_units):
    units = {"x_um": TRACKS.x / 2, "y_um": TRACKS.y / 4, "time_s": TRACKS.frame / 10} if has_units else {}
    export_tracks(TRACKS.assign(**units), path := tmp_path / f"a{suffix}")
    nodes, edges, axes = read(path)
    expected = TRACKS.sort_values(["frame", "particle"])[["x", "y", "radius", "frame", "angle"]]
    factors = [0.5, 0.25, 0.5, 0.1, 1] if has_units else 1
    np.testing.assert_allclose(nodes[["x", "y", "radius", "t", "angle"]], expected * factors)
    assert edges == {(0, 0, 0, 1), (0, 1, 0, 2), (7, 0, 7, 2)}
    assert (axes["space"][:5], axes["time"][:3]) == (("micro", "sec") if has_units else ("pixel", "fra"))


@FORMATS
def test_only_an_earlier_export_is_replaced(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    export_tracks(TRACKS[:0], path)
    export_tracks(TRACKS, path)
    if suffix == ".xml":  # as if TrackMate had saved it after manual edits
        path.write_text(path.read_text("utf-8").replace('"7.0.0"', '"7.14.0"'), "utf-8")
    else:
        (path / "segmentation").mkdir()
    with pytest.raises(InputError, match="may be raw data"):
        export_tracks(TRACKS, path)
    export_tracks(TRACKS, path, overwrite=True)
    export_tracks(TRACKS, path)
    assert list(tmp_path.iterdir()) == [path]


def test_a_folder_of_other_data_is_never_replaced(tmp_path):
    (tmp_path / "a.geff").mkdir()
    with pytest.raises(InputError, match="not a GEFF store"):
        export_tracks(TRACKS, tmp_path / "a.geff", overwrite=True)
    export_tracks(TRACKS, store := tmp_path / "b.geff")
    tifffile.imwrite(store / "raw.tif", np.zeros((40, 40), np.uint8))
    with pytest.raises(InputError, match=r"holds .*raw\.tif"):
        rtcontrol.track(store / "raw.tif", output=store, overwrite=True)


@pytest.mark.parametrize(
    ("table", "name", "cause"),
    [
        (TRACKS, "a.tif", "must end in .xml"),
        (TRACKS.drop(columns="particle"), "a.xml", "no column particle"),
        (TRACKS.assign(x=np.nan), "a.xml", "must be numbers"),
        (TRACKS.assign(particle=1), "a.xml", "particle 1 twice"),
    ],
)
def test_bad_input_is_refused(tmp_path, table, name, cause):
    with pytest.raises(InputError, match=cause):
        export_tracks(table, tmp_path / name)


@FORMATS
@pytest.mark.filterwarnings("ignore:.*(DisplaySettings|image|OME-Zarr units)")
def test_the_commands_export_tracks(cli, root, tmp_path, suffix):
    recording, path = root / "tests/stored/recording-1", tmp_path / f"a{suffix}"
    columns = ["frame", "particle", "x_um", "y_um"]
    for command, table in (("export", Recording(recording).tracks()), ("track", rtcontrol.track(recording))):
        assert (done := cli(command, recording, "-o", path)).returncode == 0, done.stderr
        nodes, edges, _ = read(path)
        np.testing.assert_allclose(nodes[["frame", "particle", "x", "y"]], table.sort_values(columns[:2])[columns])
        assert len(edges) == len(table) - table.particle.nunique() > 0
        assert cli(command, recording, "-o", f"{tmp_path / command}/", "--format", suffix[1:]).returncode == 0
        assert [each.name for each in (tmp_path / command).iterdir()] == [f"recording-1{suffix}"]
        assert "--format is csv" in cli(command, recording, "-o", path, "--format", "csv").stderr
