"""GenICam on the simulated producer, and Micro-Manager on its demo camera."""

import contextlib
import os
import re
import signal
import sys
import time
from pathlib import Path

import mm_test_adapters
import numpy as np
import pytest
from running_service import until

from rtcontrol import InputError
from rtcontrol.runtime.rig import make_rig
from rtcontrol_drivers.genicam.pixels import unpack


def opened(table, **changes):
    table = {key: value for key, value in (table | changes).items() if value is not None}
    return contextlib.closing(make_rig({"camera": table}).camera.build({}))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"serial": 7}, """no camera '7'. The cameras are "0" (Viky), "1" (Viky), "2" (Viky)"""),
        ({"serial": None}, "several cameras"),
        ({"producer": None}, "GENICAM_GENTL64_PATH"),
        ({"producer": "absent.cti"}, "absent.cti cannot be loaded"),
        ({"exposure_ms": 1}, "camera.exposure_ms: this camera has no ExposureTime. Remove the key. It can set: "),
        ({"binning": 2}, "has no BinningHorizontal"),
        ({"trigger": "Line1"}, "has no TriggerSource"),
        ({"roi_px": [8, 0, 160, 120]}, "has no OffsetX"),
        ({"roi_px": [0, 0, 900, 120]}, "Width cannot be 900. It runs from 100 to 800"),
        ({"fps": 500}, "It runs from 1 to 200"),
        ({"pixel_format": "Mono14p"}, "rtcontrol reads: Mono8, RGBa8"),
        ({"features": {"GenDCStreamingMode": "Maybe"}}, "Its values are Off, On"),
        ({"features": {"AcquisitionStop": "now"}}, "features.AcquisitionStop: this is a command"),
        ({"features": {"Root": 1}}, "features.Root: this is not a setting"),
    ],
)
def test_a_genicam_mistake_names_the_remedy_and_the_choices(viky, monkeypatch, changes, cause):
    monkeypatch.delenv("GENICAM_GENTL64_PATH", raising=False)
    with pytest.raises(InputError, match=re.escape(cause)), opened(viky, **changes):
        pass
    with opened(viky) as camera:  # it was released
        assert camera.sensor.name == "Viky 1"


@pytest.mark.parametrize(("pixel_format", "dtype"), [(None, "uint8"), ("RGBa8", "uint16")])
def test_genicam_frames_are_the_producers_and_outlive_their_buffer(viky, monkeypatch, pixel_format, dtype):
    monkeypatch.setenv("GENICAM_GENTL64_PATH", str(Path(viky["producer"]).parent))
    handler = signal.getsignal(signal.SIGINT)
    with opened(viky, producer=None, pixel_format=pixel_format, fps=200) as camera:
        assert signal.getsignal(signal.SIGINT) is handler
        camera.start()
        first = until(lambda: camera.read(0.1)).pixels
        kept = first.copy()
        later = [until(lambda: camera.read(0.1)) for _ in range(40)]
    np.testing.assert_array_equal(first, kept)
    assert first.dtype == dtype
    assert first.std() > 0
    assert not np.array_equal(first, later[-1].pixels)  # its ball has moved


def test_another_vendors_broken_producer_is_skipped(viky, monkeypatch, tmp_path):
    (tmp_path / "broken.cti").write_text("no library")
    monkeypatch.setenv("GENICAM_GENTL64_PATH", os.pathsep.join([str(tmp_path), str(Path(viky["producer"]).parent)]))
    with opened(viky, producer=None) as camera:
        assert camera.sensor.name == "Viky 1"


def test_frames_that_genicam_lost_leave_a_gap(viky):
    with opened(viky) as camera:
        camera.start()
        ids = [65533, 65534, 3, 4, 7, None, None]
        numbers = [camera._stamps(each, None, False).frame for each in ids]
        camera._acquirer._emit_callbacks(camera._acquirer.Events.INCOMPLETE_BUFFER)
        assert [*numbers, camera._stamps(None, None, False).frame] == [0, 1, 2, 3, 6, 7, 8, 10]


@pytest.mark.parametrize("padding", [0, 3])
@pytest.mark.parametrize(
    ("name", "bits"), [("Mono8", 8), ("Mono12", 16), ("Mono10p", 10), ("Mono12p", 12), ("Mono12Packed", 12)]
)
def test_rows_are_unpacked_without_their_padding(name, bits, padding):
    image = np.random.default_rng(0).integers(0, 1 << min(bits, 12), (5, 8))
    if name == "Mono12Packed":
        a, b = image[:, ::2], image[:, 1::2]
        rows = np.stack([a >> 4, (a & 15) | (b & 15) << 4, b >> 4], axis=2).reshape(5, -1)
    else:
        rows = np.packbits((image[..., None] >> np.arange(bits) & 1).reshape(5, -1), axis=1, bitorder="little")
    data = np.pad(rows.astype(np.uint8), ((0, 1), (0, padding)), constant_values=255).ravel()
    np.testing.assert_array_equal(unpack(data, name, 8, 5, padding), image)


def test_micro_manager_takes_properties_a_region_and_binning(demo_camera):
    properties = {"PixelType": "16bit", "CCDTemperature": -60, "ScanMode": 2}
    with opened(demo_camera, binning=2, gain=3, roi_px=[16, 32, 64, 48], properties=properties) as camera:
        sensor = camera.sensor
        assert (sensor.dtype, sensor.corner_px, sensor.width_px, sensor.exposure_s) == ("uint16", (32, 64), 64, 0.02)
        assert float(camera._core.getProperty("Camera", "CCDTemperature")) == -60
        assert (camera.controls["gain"].value, camera.controls["gain"].high) == (3, 8)


def test_micro_manager_never_opens_the_shutter_of_its_configuration(demo_camera, monkeypatch):
    config = Path(mm_test_adapters.device_adapter_path()) / "MMConfig_demo.cfg"
    assert "Core,AutoShutter,1" in config.read_text()
    with opened(demo_camera, adapter=None, device=None, config=str(config)) as camera:
        camera._core.setShutterOpen(False)  # the demo shutter starts in any state
        camera.start()
        until(lambda: camera.read(0.1))
        assert not camera._core.getShutterOpen()
        camera._core.stopSequenceAcquisition()
        with pytest.raises(InputError, match="stopped acquiring"):
            until(lambda: camera.read(0.1) and False)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"adapter": "Andor"}, "no 'Andor'. The choices are: DemoCamera"),
        ({"device": "Cam"}, "DCam"),
        ({"config": "a.cfg"}, "either adapter and device, or config"),
        ({"adapter": None, "device": None, "config": "absent.cfg"}, "absent.cfg"),
        ({"properties": {"EMGain": 100}}, "no 'EMGain'. The choices are: AllowMultiROI"),
        ({"properties": {"CCDTemperature": 50}}, "It takes -100 to 10"),
        ({"properties": {"PixelType": "32bitRGB"}}, "choose a grey one"),
        ({"binning": 3}, "It takes 1, 2, 4, 8"),
        ({"gain": 50}, "-5 to 8"),
        ({"roi_px": [500, 0, 64, 64]}, "only 512×512"),
    ],
)
def test_a_micro_manager_mistake_names_the_remedy_and_the_choices(demo_camera, changes, cause):
    with pytest.raises(InputError, match=re.escape(cause)), opened(demo_camera, **changes):
        pass


def test_a_missing_library_names_its_extra(viky, demo_camera, daq, monkeypatch):
    for module in ("harvesters.core", "pymmcore_plus", "nidaqmx"):
        monkeypatch.setitem(sys.modules, module, None)
    for table, extra in ((viky, "genicam"), (demo_camera, "micromanager")):
        with pytest.raises(InputError, match=re.escape(f'pip install ".[{extra}]"')), opened(table):
            pass
    rig = make_rig({"camera": viky, "deflector": daq.table(), "laser": {"power_table": [[0, 0], [1, 1]]}})
    with pytest.raises(InputError, match=re.escape('pip install ".[nidaq]"')):
        rig.deflector.build({})


def test_a_stall_within_a_read_does_not_give_queued_frames_new_timestamps(demo_camera, monkeypatch):
    with opened(demo_camera) as camera:
        camera.start()
        until(lambda: camera.read(0) is None, pause=0)
        sleep = time.sleep
        monkeypatch.setattr(time, "sleep", lambda _: sleep(0.4))
        stamps = until(lambda: camera.read(1)).stamps
        assert time.perf_counter() - stamps.exposed_ns / 1e9 > 0.3


def test_a_silent_genicam_camera_has_its_connection_checked(viky):
    with opened(viky, fps=1) as camera:
        camera.start()
        camera._checked_s = 0
        until(lambda: camera.read(0.01) is None)
        assert camera._checked_s > 0
