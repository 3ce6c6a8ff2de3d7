"""Adapters that differ from the demo camera: Andor's series, time-out and cooler, and a read-only Binning."""

import contextlib
import re
import time

import numpy as np
import pymmcore_plus
import pytest
from fake_adapters import Adapter, Andor
from running_service import until, write_rig

from rtcontrol import InputError
from rtcontrol.runtime.rig import make_rig
from rtcontrol_drivers import micromanager_acquisition


@pytest.fixture
def opened(demo_camera, monkeypatch):
    def open_as(adapter, habits=None, **changes):
        monkeypatch.setattr(pymmcore_plus, "CMMCorePlus", type("Core", (adapter,), habits or {}))
        return contextlib.closing(make_rig({"camera": demo_camera | changes}).camera.build({}))

    return open_as


def numbers(camera, count):
    return [until(lambda: camera.read(0.1)).stamps.frame for _ in range(count)]


def test_andor_acquires_in_series_and_the_pause_between_them_is_a_gap(opened, monkeypatch):
    monkeypatch.setattr(micromanager_acquisition, "_SERIES_FRAMES", 15)
    with opened(Andor, exposure_ms=2) as camera:
        camera.start()
        assert np.flatnonzero(np.diff(numbers(camera, 35)) != 1).tolist() == [14, 29]
        camera.adjust("exposure_ms", 6000)
        assert (camera._core.previews, int(camera._core.own["TimeOut"]) > 12_000) == (0, True)
        camera._core.setExposure(2)


def test_andor_waits_for_a_silent_trigger_past_its_time_out(opened):
    habits = {"is_silent": True, "own": Andor.own | {"TimeOut": "1100"}}
    with opened(Andor, habits, trigger_fps=50) as camera:
        camera.start()
        until(lambda: camera.read(0.05) is None and camera._core.series == 2)
        camera._core.is_silent = False
        assert numbers(camera, 3) == [0, 1, 2]


@pytest.mark.parametrize("changes", [{}, {"trigger_fps": 50}])
def test_an_acquisition_that_ends_for_no_reason_is_an_error(opened, monkeypatch, changes):
    with opened(Andor, **changes) as camera:
        monkeypatch.setattr(camera._core, "startSequenceAcquisition", lambda *_: None)
        camera.start()
        with pytest.raises(InputError, match="stopped acquiring"):
            until(lambda: camera.read(0.1) and False)


@pytest.mark.parametrize("adapter", [Adapter, Andor])
def test_frames_that_the_cores_full_buffer_lost_leave_a_gap(opened, adapter):
    with opened(adapter, exposure_ms=2, roi_px=[0, 0, 512, 512]) as camera:
        core = camera._core
        core.setCircularBufferMemoryFootprint(4)  # 16 frames
        camera.start()
        assert numbers(camera, 1) == [0]
        counts = [0]
        until(
            lambda: (
                counts.append(core.getRemainingImageCount()) or counts[-1] < counts[-2] or core.isBufferOverflowed()
            ),
            pause=0.001,
        )
        found = [0, *numbers(camera, 20)]
        assert np.diff(found).min() == 1 < np.diff(found).max()
        assert until(lambda: camera.read(0.1)).stamps.exposed_ns <= time.perf_counter_ns()


def test_the_doctor_and_the_service_warn_about_the_andor_cooler(cli, start, tmp_path, demo_camera, root):
    (tmp_path / "andor.py").write_text(
        f"import sys\nsys.path.append({str(root / 'tests')!r})\n"
        "from unittest import mock\nimport fake_adapters\n"
        "from rtcontrol_drivers.micromanager import MicroManagerCamera\n"
        "class Camera(MicroManagerCamera):\n"
        "    def __init__(self, *arguments):\n"
        "        with mock.patch('pymmcore_plus.CMMCorePlus', fake_adapters.Andor):\n"
        "            super().__init__(*arguments)\n"
    )
    rig = write_rig(tmp_path, camera=demo_camera | {"type": "andor.py:Camera"})
    said = cli("doctor", rig, "--seconds", 0.1).stdout
    service = start("run", rig)
    remarks = until(lambda: service.get("/status")["stages"]["camera"].get("remarks"))
    service.stop()
    for text in (said, " ".join(remarks), service.errors):
        assert "stops the cooler" in text
        assert "18 °C" in text


def test_a_cold_camera_of_another_make_needs_no_remark(opened):
    with opened(Adapter, {"own": {"CCDTemperature": "-69", "CCDTemperatureSetPoint": "-70"}}) as camera:
        assert camera.remarks == []


AXES = {"BinningHorizontal": "4", "BinningVertical": "4"}


@pytest.mark.parametrize(
    ("own", "binning"),
    [({"Binning": text}, 1) for text in ("1", "1x1", "N/A", "No Binning")]
    + [({"Binning": "2x2"}, 2), ({"Binning": "N/A"} | AXES, 1), ({"Binning": "N/A"} | AXES, 2)],
)
def test_a_camera_with_a_read_only_binning_opens(opened, own, binning):
    with opened(Adapter, {"own": own, "read_only": ("Binning",)}, binning=binning) as camera:
        assert camera.sensor.binning == binning
        assert all(camera._core.own[name] == str(binning) for name in own.keys() & AXES)


@pytest.mark.parametrize(
    ("own", "changes", "cause"),
    [
        ({"Binning": "N/A"}, {"binning": 2}, "camera.binning: this camera's Binning is read-only, at 'N/A'"),
        ({"Binning": "2"}, {}, "Binning is read-only, at '2'"),
        ({"Binning": "N/A"} | AXES, {}, "BinningVertical is read-only, at '4'"),
        ({"Binning": "1"}, {"properties": {"Binning": 2}}, "camera.properties.Binning: Binning is read-only"),
    ],
)
def test_a_read_only_binning_that_differs_is_refused(opened, own, changes, cause):
    habits = {"own": own, "read_only": tuple(own)}
    with pytest.raises(InputError, match=re.escape(cause)), opened(Adapter, habits, **changes):
        pass


def test_automatic_gain_and_exposure_are_turned_off_unless_they_are_asked_for(opened):
    own = {"GainAuto": "Continuous", "Exposure Auto": "Continuous"}
    with opened(Adapter, {"own": own}, properties={"Exposure Auto": "Continuous"}) as camera:
        assert camera._core.own == {"GainAuto": "Off", "Exposure Auto": "Continuous"}
