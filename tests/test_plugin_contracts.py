"""The built-in analyzers and policies, and the examples of a lab's own, pass the contract suites."""

import pytest

from rtcontrol.contracts import AnalyzerContract, PolicyContract

SMALL = {"type": "simulated", "width_px": 256, "height_px": 256, "swimmers": 2, "tracers": 0, "fps": 50}


def example(root, name):
    return {"type": f"{root}/examples/own_analysis/{name}"}


class TestAnalyzers(AnalyzerContract):
    @pytest.fixture(
        params=["particles", "molecules", "speckle", "diffusion", "blobs.py:Blobs", "brightness.py:measure"]
    )
    def tables(self, request, root):
        cameras = {
            "molecules": {"type": "simulated-molecules", "width_px": 64, "height_px": 64},
            "speckle": {"type": "simulated-speckle", "width_px": 64, "height_px": 64},
            "diffusion": {"type": "simulated-diffusion", "width_px": 256, "height_px": 256},
        }
        self.frames = 260 if request.param == "speckle" else 20
        analyzer = example(root, request.param) if ":" in request.param else {}
        return {"camera": cameras.get(request.param, SMALL), "analyzer": analyzer}


class TestSteering(PolicyContract):
    @pytest.fixture(params=["steer", "nearest"])
    def tables(self, request):
        return {"camera": SMALL, "policy": {"type": request.param}}

    def set_goal(self, simulation):
        simulation.set_pattern(targets_um=[[3, 3]])


class TestRegulator(PolicyContract):
    @pytest.fixture
    def tables(self, root):
        return {"camera": SMALL, "analyzer": example(root, "brightness.py:measure")}

    def set_goal(self, simulation):
        simulation.set_regulation(value="mean", set_point=1e6)


class TestExamplePolicy(PolicyContract):
    @pytest.fixture
    def tables(self, root):
        return {
            "camera": SMALL,
            "analyzer": example(root, "blobs.py:Blobs"),
            "policy": example(root, "spotlight.py:Spotlight"),
        }

    def set_goal(self, simulation):
        simulation.set_goal(count=2, power_mw=0.1)


def test_the_suite_finds_state_that_is_not_remembered(root, tmp_path):
    source = (root / "examples/own_analysis/blobs.py").read_text()
    (tmp_path / "forgets.py").write_text(source.replace('remembers = ("mean_count",)', ""))
    tables = {"camera": SMALL, "analyzer": {"type": f"{tmp_path}/forgets.py:Blobs"}}
    with pytest.raises(AssertionError, match="`remembers` does not list"):
        AnalyzerContract().test_a_restored_copy_continues_exactly(tables)
