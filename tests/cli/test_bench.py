"""`rtcontrol bench`."""

import json

import pytest


@pytest.mark.live
def test_bench_reports_its_measurements_and_refuses_a_bad_size(cli):
    (row,) = json.loads(cli("bench", "particles", "--size", 128, "--fps", 20, "--seconds", 1, "--json").stdout)
    assert (row["frame_px"], row["fps"], row["provider"].endswith("ExecutionProvider")) == ([128, 128], 20, True)
    assert 0 < row["analysed_fps"] <= row["camera_fps"] < 25
    assert 0 < row["latency_ms"]["p50"] <= row["latency_ms"]["p99"]
    refused = cli("bench", "molecules", "--size", 5)
    assert (refused.returncode, "width_px" in refused.stderr) == (1, True)
