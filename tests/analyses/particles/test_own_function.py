"""A lab's Python function as the detector."""

import numpy as np
import pandas as pd
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from rtcontrol import Detector, InputError
from rtcontrol.physics import profiles as p

CENTRES = np.array([[30.3, 40.6], [100.7, 25.2], [150.1, 70.8]])


def picture(kind=p.SPOT, radius=6.0, height=60, centres=CENTRES):
    frame = np.random.default_rng(0).normal(200, 3, (100, 192)).astype(np.float32)
    shapes = p.round_shapes(centres, radius, 1.5)
    p.draw(frame, np.full(len(centres), kind), shapes, np.full(len(centres), height, np.float32))
    return frame.round().astype(np.uint16)


def labelled(values):
    distances = np.hypot(*(np.indices((100, 192))[::-1].T[:, :, None] - CENTRES).T)
    return np.where(distances.min(axis=0) < 6, np.array(values)[distances.argmin(axis=0)], 0)


@pytest.mark.parametrize(
    "result",
    [
        CENTRES,
        CENTRES.tolist(),
        [tuple(each) for each in CENTRES],
        CENTRES[:, None].astype(np.float32),  # as OpenCV gives points
        np.vstack([CENTRES, [np.nan, np.nan]]),
        pd.DataFrame(CENTRES[:, ::-1], columns=["y", "x"]).assign(mass=5),
        {"x": CENTRES[:, 0], "y": CENTRES[:, 1].tolist()},
        {"centroid-0": CENTRES[:, 1], "centroid-1": CENTRES[:, 0]},
        [{"x": x, "y": y} for x, y in CENTRES],
        np.rec.fromarrays(CENTRES.T, names="x,y"),
        labelled([1, 2, 3]).astype(np.uint16),
        labelled([7, 2**40, 900]),
        labelled([255] * 3).astype(np.uint8),
        labelled([1, 2, 3]) > 0,
    ],
)
def test_every_form_of_result_gives_the_same_particles(result):
    found = Detector(lambda frame: result)(picture())
    np.testing.assert_allclose(found.centres[np.argsort(found.centres[:, 0])], CENTRES, atol=0.15)
    np.testing.assert_allclose(found.radii, 6, rtol=0.15)
    assert np.isnan(found.angles).all()


@pytest.mark.parametrize("result", [None, [], np.zeros((0, 2)), {"x": [], "y": []}, np.zeros((100, 192), bool)])
def test_nothing_found_is_no_error(result):
    assert Detector(lambda frame: result)(picture()).centres.shape == (0, 2)


@given(st.sampled_from([p.SPOT, p.RING]), st.floats(5, 22), st.sampled_from([-1, 1]))
def test_size_and_contrast_are_measured_at_bare_points(kind, radius, sign):
    centres = np.array([[60.2, 50.4]])
    found = Detector(lambda frame: centres)(picture(kind, radius, sign * 60, centres))
    assert found.contrasts == sign
    assert found.radii == pytest.approx(radius, rel=0.15)
    assert found.intensities == pytest.approx(60, rel=0.2)


@pytest.mark.parametrize("kind", [p.SPOT, p.RING, p.BEAD])
def test_refinement_finds_the_centre_from_whole_pixels(kind):
    found = Detector(lambda frame: CENTRES.round() + 1, refine=True)(picture(kind, 8))
    np.testing.assert_allclose(found.centres, CENTRES, atol=0.15)
    assert (found.errors < 0.1).all()


def test_a_label_image_gives_the_angle_of_a_long_object():
    y, x = np.indices((100, 192)) - 50
    found = Detector(lambda frame: ((x + y) / 28) ** 2 + ((x - y) / 8) ** 2 < 1)(picture())
    assert (*found.angles, *found.radii) == pytest.approx((np.pi / 4, 28 / 2**0.5), rel=0.03)


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        ("text", "returned 'text', and must return points"),
        (CENTRES.T, r"an array of shape \(2, 3\)"),
        (np.zeros((100, 192)), "an image of floats"),
        (CENTRES[:, ::-1], r"Give x \(the column\) first"),
        ({"row": [1]}, "columns row, and must give x and y"),
        ({"x": [1], "y": ["a"]}, "a column y that does not hold one number"),
        ({"x": [1, 2], "y": [1]}, "a column y that does not hold one number"),
        ({"x": [1], "y": [1], "confidence": [40]}, "a confidence outside 0 to 1"),
        ({"x": range(17), "y": range(17), "class": range(17)}, "There may be 16 classes"),
    ],
)
def test_a_wrong_result_is_refused_with_its_cause(result, cause):
    with pytest.raises(InputError, match=cause):
        Detector(lambda frame: result)(picture())


@pytest.fixture
def folder(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", [picture(centres=CENTRES + n) for n in range(6)])
    (tmp_path / "lab.py").write_text(
        "import numpy as np\n"
        "def mask(frame, threshold=1000, kernel=np.ones(3), **others):\n"
        "    frame[0] = 0\n"
        "    return frame > threshold\n"
        "def broken(frame):\n"
        "    return np.reshape(frame, 7)\n"
        "seen = []\n"
        "def growing(frame):\n"
        "    seen.append(0)\n"
        "    kinds = ['cell', '=1+1', 'dust'][: (len(seen) + 1) // 2]\n"
        "    return [{'x': 20 + 50 * n, 'y': len(seen), 'class': kind} for n, kind in enumerate(kinds)]\n"
    )
    return tmp_path


def track(cli, folder, function, *options):
    return cli("track", folder / "a.tif", "-o", folder / "a.csv", "--model", f"{folder}/lab.py:{function}", *options)


def test_track_links_what_a_function_finds(cli, folder):
    assert track(cli, folder, "mask", "--set", "threshold=225", "--overlay", folder / "a.mp4").returncode == 0
    table = pd.read_csv(folder / "a.csv")
    assert table.groupby("particle").size().tolist() == [6, 6, 6]
    np.testing.assert_allclose(table[table.frame == 5].sort_values("x")[["x", "y"]], CENTRES + 5, atol=0.3)


def test_a_function_gets_the_frames_in_order_and_may_bring_new_classes(cli, folder):
    assert track(cli, folder, "growing").returncode == 0
    table = pd.read_csv(folder / "a.csv")
    assert (table.y == table.frame + 1).all()
    assert table.track_class.value_counts().to_dict() == {"cell": 6, "'=1+1": 4, "dust": 2}


def test_an_exception_gives_its_file_and_line(cli, folder):
    done = track(cli, folder, "broken")
    assert done.returncode and "lab.py, line 6, in broken, raised ValueError" in " ".join(done.stderr.split())
    assert not (folder / "a.csv").exists()


def test_an_unknown_parameter_is_refused(cli, folder):
    assert "level: unknown key. The keys are: threshold" in track(cli, folder, "mask", "--set", "level=3").stderr
