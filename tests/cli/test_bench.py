"""`rtcontrol bench`."""

import json
import re

import pytest
from onnx_graphs import write_convolution

from rtcontrol.inference.shipped import shipped_models


@pytest.mark.live
def test_bench_reports_its_measurements_and_refuses_a_bad_size(cli):
    (row,) = json.loads(cli("bench", "particles", "--size", 128, "--fps", 20, "--seconds", 1, "--json").stdout)
    assert (row["frame_px"], row["fps"], row["provider"].endswith("ExecutionProvider")) == ([128, 128], 20, True)
    assert 0 < row["analysed_fps"] <= row["camera_fps"] < 25
    assert 0 < row["latency_ms"]["p50"] <= row["latency_ms"]["p99"]
    refused = cli("bench", "molecules", "--size", 5)
    assert (refused.returncode, "width_px" in refused.stderr) == (1, True)


def test_it_compares_the_providers_on_every_shipped_model_and_on_any_file(cli, tmp_path):
    rows = json.loads(cli("bench", "--providers", "--provider", "cpu", "--size", 32, "--seconds", 0.5, "--json").stdout)
    assert [row["model"] for row in rows] == shipped_models()
    assert all(row["difference"] == 0 < row["latency_ms"]["p50"] and row["runs_per_s"] > 0 for row in rows)
    text = cli("bench", "--model", write_convolution(tmp_path / "own.onnx", 3, 4), "--size", 8, "--seconds", 0.5).stdout
    assert re.search(r"own +1 × 3 × 8 × 8 +cpu +0 ", text)
    assert ("\nCUDA: " in text, "\nWebGPU: " in text) == (True, True)
    refused = cli("bench", "--model", "flow", "--size", 20)
    assert (refused.returncode, "flow.onnx cannot run on an input" in refused.stderr) == (1, True)
