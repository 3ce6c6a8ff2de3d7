"""`rtcontrol movie`, checked by finding the marks in its pictures."""

import av
import numpy as np
import pytest
from scipy import ndimage

from rtcontrol.interfaces import particle_table
from rtcontrol.interfaces.messages import Command, Result, Sensor, Spots, Stamps
from rtcontrol.storage.recording.writer import RecordingWriter

SENSOR = Sensor("test", 160, 80, "uint16", 0.1, 50.0, 0.001)
ZOOM, STRIP = 4, 20  # for a film that is 360 px high
TARGET_UM, SPOT_UM = [13.0, 2.0], [3.0, 6.5]


def record(folder, every):
    """For a second, a particle moves right at 10 µm/s. The laser is on for the first half."""
    writer = RecordingWriter(folder, False, SENSOR, {"every": every}, {}, 0)
    writer.add_event({"kind": "pattern", "host_s": 0, "since_s": 0, "value": {"targets_um": [TARGET_UM]}})
    for frame in range(50):
        stamps, time_s = Stamps(100 + frame, 10**9 + frame * 20_000_000), 1 + frame / 50
        pixels = np.zeros((80, 160), np.uint16)
        pixels[38:43, 18 + 2 * frame : 23 + 2 * frame] = 1000
        writer.add_frame(stamps, pixels if every and frame % every == 0 else None)
        table = np.zeros(1, particle_table.columns(["ring"]))
        table["position_um"], table["radius_um"], table["class"] = (2 + frame / 5, 4), 0.6, "ring"
        writer.add_result(stamps, 0, Result(stamps, 1.0, {particle_table.NAME: table}))
        times = dict.fromkeys(("decided_s", "time_s", "output_s"), time_s) | {"lease_until_s": time_s + 1}
        command = {0: Command(time_s, Spots.at(SPOT_UM, 0.1)), 25: Command(time_s, Spots.none())}.get(frame)
        writer.add_step({"frame": stamps.frame, "revision": 0, "tripped": False, "dark_because": ""} | times, command)
    writer.close({"frames": 50})
    return folder


def pictures(path):
    with av.open(path) as container:
        assert container.streams.video[0].average_rate == 30
        return [frame.to_ndarray(format="rgb24").astype(int) for frame in container.decode(video=0)]


def places_um(mask):
    """The x and y of the pixels of a mask, without the strips of text."""
    return (np.argwhere(mask[STRIP:-STRIP])[:, ::-1] + 0.5) / ZOOM * 0.1 - 0.05


@pytest.mark.parametrize(("every", "marked_um", "image_um"), [(1, 10, 10), (7, 9, 9), (25, 10, 7), (0, 10, None)])
def test_the_marks_are_where_the_results_were(cli, tmp_path, every, marked_um, image_um):
    assert cli("movie", record(tmp_path / "a", every), "--height-px", 360).returncode == 0
    film = pictures(tmp_path / "a/movie.mp4")
    assert (len(film), film[0].shape) == (30, (360, 640, 3))
    early, late = film[12], film[24]  # at 0.4 and 0.8 s
    red = [places_um(each[..., 0] - each[..., 2] > 100) for each in (early, late)]
    np.testing.assert_allclose(red[0].mean(axis=0), SPOT_UM, atol=0.03)
    assert not len(red[1])
    blue = places_um(late[..., 2] - late[..., 0] > 35)
    np.testing.assert_allclose([blue.min(axis=0), blue.max(axis=0)], [[2, 3.3], [marked_um + 0.7, 4.7]], atol=0.1)
    white = places_um(late.min(axis=2) > 150)
    np.testing.assert_allclose(white[white[:, 1] < 3].mean(axis=0), TARGET_UM, atol=0.03)
    particle = places_um(ndimage.binary_opening(late.min(axis=2) > 170, np.ones((5, 5))))
    assert (particle[:, 0].mean() if len(particle) else None) == pytest.approx(image_um, abs=0.05)
    bar = ndimage.binary_opening(late[-STRIP // 2, :, 1] > 200, np.ones(30))
    assert bar.sum() == pytest.approx(2 / 0.1 * ZOOM, abs=1)


def test_a_part_in_slow_motion_replaces_an_earlier_film_but_no_other(cli, tmp_path):
    command = ("movie", record(tmp_path / "a", 1), "--height-px", 240, "-o", film := tmp_path / "talk.mp4")
    film.write_bytes(b"raw data")
    assert "may be raw data" in cli(*command).stderr
    assert cli(*command, "--speed", 5, "--overwrite").returncode == 0
    assert cli(*command, "--speed", 0.5, "--start-s", 0.2, "--stop-s", 0.4).returncode == 0
    assert len(pictures(film)) == 12
    assert "ends at 1.00 s" in cli(*command, "--start-s", 2).stderr
    assert "Raise --speed" in cli(*command, "--speed", 1e-9).stderr


@pytest.mark.parametrize("name", ["", "-regulated", "-molecules", "-speckle", "-diffusion"])
def test_stored_recordings_of_every_analysis_make_a_film(cli, root, tmp_path, name):
    done = cli("movie", root / f"tests/stored/recording-1{name}", "-o", tmp_path / "a.mp4", "--height-px", 240)
    assert done.returncode == 0, done.stderr
    assert pictures(tmp_path / "a.mp4")[-1].max() > 200
