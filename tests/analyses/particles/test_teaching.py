"""A detector that is taught from a few marked particles."""

import json

import cv2
import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree

from rtcontrol import Detector, InputError, open_video
from rtcontrol.analyses.particles.taught.examples import Examples
from rtcontrol.analyses.particles.taught.teaching import teach
from rtcontrol.physics import profiles as p

# Profile, radius, minor radius, blur and height, in units of the noise.
KINDS = {
    "spot": (p.SPOT, 4, 4, 2, 10),
    "large spot": (p.SPOT, 11, 11, 5.5, 10),
    "bright spot": (p.SPOT, 4, 4, 2, 35),
    "dark spot": (p.SPOT, 5, 5, 2.5, -6),
    "ring": (p.RING, 12, 12, 1.8, 6),
    "faint ring": (p.RING, 9, 9, 1.8, 1.5),
    "small ring": (p.RING, 6, 6, 1.5, 6),
    "janus": (p.JANUS, 10, 10, 2.5, 10),
    "rod": (p.ROD, 12, 2.5, 1, 8),
    "dark rod": (p.ROD, 10, 3, 1, -8),
    "bead": (p.BEAD, 9, 9, 1.8, 8),
}


def scene(seed, *names):
    """A frame with 20 particles of each kind, of slightly varied size and brightness; and the first kind's shapes."""
    rng = np.random.default_rng(seed)
    frame = (rng.normal(100, 1, (336, 336)) + np.linspace(0, 15, 336)).astype(np.float32)
    sites = rng.permutation(np.indices((8, 8)).reshape(2, -1).T) * 40 + 28 + rng.uniform(-6, 6, (64, 2))
    for n, name in reversed(list(enumerate(names))):
        kind, *sizes, height = KINDS[name]
        shapes = p.round_shapes(sites[20 * n : 20 * n + 20], 1)
        shapes[:, p.RADIUS : p.BLUR + 1] = rng.uniform(0.92, 1.08, (20, 1)) * sizes
        shapes[:, p.ANGLE], shapes[:, p.RIM] = rng.uniform(-3, 3, 20), 0.7
        p.draw(frame, np.full(20, kind), shapes, np.float32(height * rng.uniform(0.8, 1.25, 20)))
    return frame, shapes


def taught(path, frame, marks):
    (path / "own.json").write_text(teach(frame, Examples(marks=np.asarray(marks).tolist())).model_dump_json())
    return Detector(path / "own.json")


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    "names",
    [
        ("spot", "ring", "dark spot"),
        ("spot", "bright spot"),
        ("bright spot", "spot"),
        ("large spot", "spot", "ring"),
        ("dark spot", "spot", "small ring"),
        ("ring", "small ring", "large spot"),
        ("faint ring", "spot"),
        ("janus", "spot", "dark rod"),
        ("rod", "spot", "ring"),
        ("dark rod", "rod", "dark spot"),
        ("bead", "spot", "ring"),
    ],
    ids=", ".join,
)
def test_it_finds_the_marked_kind_alone_in_another_frame(tmp_path, names, count):
    frame, shapes = scene(count, *names)
    detector = taught(tmp_path, frame, shapes[:count, :2] + np.random.default_rng(0).uniform(-1.5, 1.5, (count, 2)))
    frame, shapes = scene(10 + count, *names)
    found = detector(frame)
    errors, nearest = KDTree(found.centres).query(shapes[:, :2])
    assert (errors < 3).sum() >= 19 and len(found.centres) <= 21
    assert np.median(errors) < (2.5 if names[0] == "janus" else 0.5)
    if "rod" in names[0]:
        assert np.median(np.abs(np.sin(found.angles[nearest] - shapes[:, p.ANGLE]))) < 0.12


def test_another_gain_changes_nothing(tmp_path):
    frame, shapes = scene(0, "spot", "bright spot")
    detector = taught(tmp_path, frame, shapes[:2, :2])
    np.testing.assert_allclose(detector(frame * 16).centres, detector(frame).centres, atol=0.01)


@pytest.mark.parametrize("frame", [np.zeros((64, 64)), np.random.default_rng(0).normal(size=(64, 64))])
def test_a_mark_on_nothing_is_refused(frame):
    with pytest.raises(InputError, match="No particle stands out"):
        teach(frame, Examples(marks=[(30, 30)]))


def test_the_colloids_alone_among_bacteria(cli, data, tmp_path):
    video = data / "field/particles/bacteria_among_colloids.mp4"
    done = cli("teach", video, "--mark", "84,224", "--mark", "186,211", "--name", "colloid", "-o", tmp_path / "c.json")
    assert done.returncode == 0 and cv2.imread(tmp_path / "c.png") is not None
    assert cli("track", video, "--model", tmp_path / "c.json", "-o", tmp_path / "c.csv").returncode == 0
    table = pd.read_csv(tmp_path / "c.csv")
    assert 120 < len(table) / 50 < 200 and set(table["class"]) == {"colloid"}
    assert (table.groupby("particle").frame.transform("size") >= 10).mean() > 0.85
    assert KDTree(table[table.frame == 0][["x", "y"]]).query([(104, 101), (56, 133), (208, 160)])[0].min() > 5


def test_long_cells_and_no_specks(data, tmp_path):
    """The positions are model-labelled."""
    frame = open_video(data / "field/particles/phase_contrast_cells.tif").first()
    found = KDTree(taught(tmp_path, frame, [(209, 99), (341, 312), (609, 424)])(frame).centres)
    assert 75 <= found.n <= 92
    assert found.query([(118, 196), (166, 292), (151, 333), (273, 150), (425, 42), (587, 277)])[0].max() < 6
    assert found.query([(132, 93), (202, 165), (85, 500), (369, 160), (235, 343), (430, 454)])[0].min() > 6


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--mark", "5"], "must be X,Y"),
        (["--mark", "500,5"], "The mark 500,5 is outside the frame"),
        (["--mark", "5,5"] * 6, "at most 5 items"),
    ],
)
def test_bad_marks_are_refused(cli, tmp_path, options, cause):
    np.save(tmp_path / "a.npy", scene(0, "spot")[0][None])
    assert cause in cli("teach", tmp_path / "a.npy", "-o", tmp_path / "a.json", *options).stderr
    assert not (tmp_path / "a.json").exists()


@pytest.mark.parametrize(
    ("change", "cause"), [({"version": 2}, "format 2"), ({"images": [[[1]]]}, "29 rows"), (None, "not a detector")]
)
def test_a_damaged_file_is_refused(tmp_path, change, cause):
    frame, shapes = scene(0, "spot")
    taught(tmp_path, frame, shapes[:1, :2])
    (path := tmp_path / "own.json").write_text(json.dumps(change and json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=rf"own\.json.*{cause}"):
        Detector(path)
