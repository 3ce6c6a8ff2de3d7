"""What release 0.2 stored opens whole, and the names of stored state do not change unnoticed."""

import json
import shutil

import numpy as np
import pytest
import tifffile

from rtcontrol import Recording
from rtcontrol.interfaces.declarations import StoredState
from rtcontrol.interfaces.state import capture, restore
from rtcontrol.recording.rerun import Detected
from rtcontrol.recording.rerun_setup import prepare_rerun
from rtcontrol.storage.psf_file import read_psf, write_psf


# Release 0.2 stored no frame periods. They are estimated from the host's stamps, and so speckle differs a little.
# Its fit also read a few percent higher in slow flow.
@pytest.mark.parametrize(
    ("analysis", "frames", "result", "within"),
    [("molecules", 10, "molecules", 1e-4), ("speckle", 23, "flow", 0.04), ("diffusion", 11, "diffusion_um2_s", 1e-3)],
)
def test_a_recording_that_began_mid_run_opens_and_repeats(root, cli, tmp_path, analysis, frames, result, within):
    path = shutil.copytree(root / f"tests/stored/recording-1-{analysis}", tmp_path / "recording")
    recording = Recording(path)
    assert len(list(recording.video)) == len(recording.timing()) == len(recording) >= frames
    assert len(recording.result(result)) > 0
    assert recording.commands()["power_mw"].max() > 0
    assert (cli("report", path).returncode, cli("export", path).returncode) == (0, 0)
    said = cli("compare", path).stdout
    assert "Commands:   the same in all" in said
    assert "not restored" not in said
    pairs = [pair for pair in prepare_rerun(recording.folder, None, {}, {}, None)[0] if isinstance(pair, Detected)]
    assert len(pairs) == frames
    for _, *both in (pair for pair in pairs if pair.then or pair.now):
        then, now = (
            np.nanmedian(each.images[result]) if each.images else each.tables[result]["photons"] for each in both
        )
        np.testing.assert_allclose(now, then, within)


def test_state_that_a_new_tracker_cannot_use_is_named(root, cli):
    said = cli("compare", root / "tests/stored/recording-1").stdout
    assert "Linker does not fit this code" in said
    assert not any(name in said for name in ("Steering", "Motion", "TrackState", "Controller"))


def test_a_psf_is_written_back_as_it_was(root, tmp_path):
    stored = root / "tests/stored/psf-1.json"
    write_psf(tmp_path / "a.json", psf := read_psf(stored))
    assert (psf.pixel_size_nm, psf.has_depth) == (100, True)
    assert json.loads((tmp_path / "a.json").read_text()) == json.loads(stored.read_text())


def test_a_flow_calibration_gives_the_stored_map_again_and_replaces_it(root, cli, tmp_path):
    stored, path = root / "tests/stored", shutil.copy(root / "tests/stored/flow-map-1.tif", tmp_path / "a.tif")
    done = cli(
        "flow",
        stored / "flow-stack.tif",
        "-o",
        path,
        "--frame-ms",
        1,
        "--calibration",
        stored / "flow-calibration-1.json",
    )
    assert done.returncode == 0, done.stderr
    with tifffile.TiffFile(path) as now, tifffile.TiffFile(stored / "flow-map-1.tif") as then:
        assert now.shaped_metadata == then.shaped_metadata
        np.testing.assert_allclose(now.asarray(), then.asarray(), rtol=1e-3, atol=1e-4)


class Counter:
    remembers = StoredState(1, {"tally": "_renamed", "obsolete": None}, count="_renamed")
    _renamed = 0


@pytest.mark.parametrize(
    ("saved", "value", "skipped"),
    [
        (["object", {"count": ["value", 5]}, 1], 5, set()),
        (["object", {"_tally": ["value", 5], "_obsolete": ["value", 1]}], 5, set()),
        (["object", {"count": ["value", 5], "other": ["value", 1]}, 1], 5, {"Counter.other"}),
        (["object", {"count": ["value", 5]}, 2], 0, {"Counter"}),
    ],
)
def test_state_is_stored_under_its_own_name_and_nothing_is_skipped_silently(saved, value, skipped):
    assert capture(Counter()) == ["object", {"count": ["value", 0]}, 1]
    assert (restore(saved, Counter(), found := set())._renamed, found) == (value, skipped)
