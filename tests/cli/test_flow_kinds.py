"""`rtcontrol flow` against every kind of video: each map is right, or is a refusal that names the cause."""

import numpy as np
import pytest
import tifffile
from video_kinds import KINDS, SEVEN_MS, video

NOT_SPECKLE = ("no speckle", "compressed", "mosaic", "same exposure", "order", "truncated", "one set takes")
CAUSES = {"compressed": "compressed", "mosaic": "mosaic", "truncated": "truncated"}
REAL_MEDIANS_PER_S = {"finger": 361, "rat_cortex": 30_876, "rat_cortex_whole": 26_411}
TIMINGS = [("--exposures-ms", 5), ("--frame-ms", 1), ("--exposures-ms", ",".join(map(str, SEVEN_MS)))]


@pytest.mark.parametrize("name", [name for name, kind in KINDS.items() if kind.content != "speckle"])
def test_what_is_not_speckle_is_refused_with_any_timing(cli, tmp_path, name):
    for timing in TIMINGS:
        done = cli("flow", video(name).path, "-o", tmp_path / "a.tif", *timing)
        assert (done.returncode, list(tmp_path.iterdir())) == (1, []), timing
        assert any(cause in done.stderr for cause in NOT_SPECKLE), done.stderr


@pytest.mark.parametrize("name", [name for name, kind in KINDS.items() if kind.content == "speckle"])
def test_speckle_gives_its_flow_or_its_damage_is_named(cli, tmp_path, name):
    known = video(name)
    is_summed = known.exposures_ms == (1,)
    timing = ("--frame-ms" if is_summed else "--exposures-ms", ",".join(map(str, known.exposures_ms)))
    done = cli("flow", known.path, "-o", tmp_path / "a.tif", *timing)
    if cause := CAUSES.get(KINDS[name].damage):
        assert (done.returncode, cause in done.stderr) == (1, True), done.stderr
        return
    assert done.returncode == 0, done.stderr
    maps, true = tifffile.imread(tmp_path / "a.tif"), known.flow_per_s
    if true is None:
        assert np.nanmedian(maps) == pytest.approx(REAL_MEDIANS_PER_S[name], rel=0.03)
        return
    if KINDS[name].damage == "dark_start":
        assert np.isnan(maps[0]).all()
        maps = maps[1:]
    assert np.isnan(maps).mean() < 0.01
    for part in (true == true.min(), true > 0.3 * true.max()):  # the tissue, and the middle of the vessels
        if part.any():
            assert np.nanmedian(maps[:, part]) == pytest.approx(np.median(true[part]), rel=0.17, abs=5)


def test_the_analyzer_names_a_lossy_codec_too(cli, tmp_path):
    done = cli("analyse", video("cortex_compressed").path, "--analysis", "speckle", "-o", tmp_path / "a.csv")
    assert (done.returncode, "h264" in done.stderr) == (1, True), done.stderr
