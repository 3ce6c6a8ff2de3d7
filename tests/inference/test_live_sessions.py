"""No ONNX Runtime session is opened once frames flow, because that can stall the loop for seconds."""

import os

import pytest
from running_service import until, write_rig

# Every process of the service imports this at its start.
COUNTER = """
import sys
from pathlib import Path
import onnxruntime as ort

def counted(self, *arguments, original=ort.InferenceSession.__init__, **keywords):
    with Path(__file__).with_name("sessions.txt").open("a") as file:
        print("late" if sys.modules["rtcontrol.inference.live"].has_begun() else "early", file=file)
    original(self, *arguments, **keywords)

ort.InferenceSession.__init__ = counted
"""
SMALL = {"width_px": 64, "height_px": 64, "fps": 20}
RIGS = {
    "particles": (SMALL | {"type": "simulated", "width_px": 128, "height_px": 128, "swimmers": 2, "tracers": 0}, {}),
    "molecules": (SMALL | {"type": "simulated-molecules"}, {"model": "deeploc-astigmatic"}),
    "speckle": (SMALL | {"type": "simulated-speckle", "fps": 500, "exposure_ms": 1.0}, {}),
    "diffusion": (SMALL | {"type": "simulated-diffusion", "width_px": 256, "height_px": 256}, {"model": "dpd"}),
}


@pytest.fixture
def run_live(start, tmp_path, monkeypatch):
    """Runs a rig through a change of exposure and back. Returns its status."""
    (tmp_path / "sitecustomize.py").write_text(COUNTER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)

    def run(camera, analyzer):
        service = start("run", write_rig(tmp_path, camera=camera, analyzer=analyzer, deflector={"type": "none"}))
        assert service.url, (service.wait(), service.errors)

        def processed():
            return service.get("/status")["frames"]["processed"]

        usual_ms = service.get("/settings")["exposure_ms"]
        for exposure_ms in (usual_ms, 0.99 * usual_ms, usual_ms):
            service.send("PATCH", "/settings", {"exposure_ms": exposure_ms})
            until(lambda goal=processed() + camera["fps"] // 2: processed() > goal, 60)  # noqa: B008
        status = service.get("/status")
        assert set((tmp_path / "sessions.txt").read_text().split()) == {"early"}
        assert status["stages"]["inference"]["restarts"] == 0
        return status

    return run


@pytest.mark.parametrize("analysis", RIGS)
def test_no_analysis_opens_a_session_in_the_live_loop(run_live, analysis):
    camera, analyzer = RIGS[analysis]
    status = run_live(camera, analyzer | {"type": analysis, "provider": "cpu"})
    assert (status["provider"], status["provider_reason"]) == ("CPUExecutionProvider", "It was asked for.")


def test_the_live_loop_runs_on_webgpu(run_live, gpu):
    camera = RIGS["particles"][0] | {"width_px": 64, "height_px": 64, "fps": 6, "swimmers": 1, "pixel_size_um": 0.1}
    status = run_live(camera, {"type": "particles", "provider": "webgpu"})
    assert (status["provider"], "software adapter" in status["provider_reason"]) == (gpu.name, gpu.is_software)
