"""Every built-in camera and deflector, and the guide's own, against the two contracts."""

import contextlib
import math
import re
import subprocess
import sys
import time

import numpy as np
import pytest
import zmq

from rtcontrol.interfaces.messages import ScanTable
from rtcontrol.transport.links import Receiver
from rtcontrol_drivers.contracts import CameraContract, DeflectorContract
from rtcontrol_drivers.simulated.settings import SimulatedSettings
from rtcontrol_drivers.simulated.world import World


class TestSimulatedCamera(CameraContract):
    @pytest.fixture
    def table(self):
        return {"type": "simulated", "width_px": 128, "height_px": 96, "swimmers": 1, "tracers": 0, "fps": 50}


class TestReplayCamera(CameraContract):
    @pytest.fixture
    def table(self, tmp_path):
        np.save(tmp_path / "a.npy", np.zeros((5, 32, 48), ">u2"))
        return {"type": "replay", "path": tmp_path / "a.npy", "fps": 50, "loop": True}


class TestGenICamCamera(CameraContract):
    @pytest.fixture
    def table(self, viky):
        return viky


class TestMicroManagerCamera(CameraContract):
    @pytest.fixture
    def table(self, demo_camera):
        return demo_camera


class TestSimulatedDeflector(DeflectorContract):
    @pytest.fixture
    def table(self):
        return {"type": "simulated"}

    @pytest.fixture
    def photodiode(self):
        @contextlib.contextmanager
        def sample(addresses):
            world, lit_s = World(SimulatedSettings(swimmers=0, tracers=0), time.perf_counter()), -math.inf

            def last_lit_s():
                nonlocal lit_s
                while table := light.receive():
                    world.receive(table)
                for until_s in np.arange(world.time_s, time.perf_counter(), 0.002)[1:]:
                    lit_s = until_s if world.advance(until_s) else lit_s
                return lit_s

            with contextlib.closing(Receiver(ScanTable, zmq.SUB, addresses["light"], bind=True)) as light:
                yield last_lit_s

        return sample


class TestNoDeflector(DeflectorContract):
    emits = False

    @pytest.fixture
    def table(self):
        return {"type": "none"}

    @pytest.fixture
    def photodiode(self):
        return lambda addresses: contextlib.nullcontext(lambda: -math.inf)


class TestNiDaqDeflector(DeflectorContract):
    @pytest.fixture(
        params=[{"interlock": "port0/line1"}, {"x": None, "y": None, "beam_diameter_mm": None}], ids=["xy", "power"]
    )
    def table(self, daq, request):
        return daq.table(**request.param)

    @pytest.fixture
    def photodiode(self, daq):
        return lambda addresses: contextlib.nullcontext(daq.last_lit_s)


class TestLocalNiDaqDeflector(TestNiDaqDeflector):
    @pytest.fixture
    def table(self, local_daq):
        return local_daq.table(interlock="port0/line1")


def test_the_guides_driver_passes_the_suite_as_the_guide_runs_it(root, tmp_path):
    for name, code in re.findall(
        r"```python\n# (\w+\.py)\n(.*?)```", (root / "docs/own-driver.md").read_text("utf-8"), re.DOTALL
    ):
        (tmp_path / name).write_text(code, "utf-8")
    assert "6 passed" in subprocess.check_output([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, text=True)
