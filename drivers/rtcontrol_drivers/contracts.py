"""Contract tests for cameras and deflectors, as pytest classes to inherit. See docs/own-driver.md."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.messages import CAMERA_CONTROLS, Frame, ScanTable
from rtcontrol.interfaces.plugins import Plugin
from rtcontrol.interfaces.protocols import Addresses, Adjustable, Camera, Clocked, Deflector
from rtcontrol.transport.instance import Instance

_TIMEOUT_S = 10.0
_DARK_WITHIN_S = 0.1
_BACKLOG_S = 0.5

Table = dict[str, Any]
Photodiode = Callable[[], float]  # the `time.perf_counter` when light was last seen, or −inf


def _build(role: str, table: Table, addresses: Addresses) -> Any:
    values = dict(table)
    return Plugin(role, values.pop("type"), values, Path.cwd()).build(addresses)


class CameraContract:
    """Needs a fixture `table`: a rig file's `[camera]` table, for a free-running camera at 10 fps or more."""

    @contextmanager
    def _running(self, table: Table) -> Iterator[Camera]:
        with Instance.create() as instance, closing(_build("camera", table, instance.addresses)) as camera:
            camera.start()
            yield camera

    def _next(self, camera: Camera) -> Frame:
        until_s = time.perf_counter() + _TIMEOUT_S
        while (frame := camera.read(0.02)) is None:
            assert time.perf_counter() < until_s, "no frame came"
        return frame

    def test_frames_match_the_sensor(self, table: Table) -> None:
        with self._running(table) as camera:
            sensor, pixels = camera.sensor, self._next(camera).pixels
            assert (pixels.shape, pixels.dtype) == ((sensor.height_px, sensor.width_px), np.dtype(sensor.dtype))
        assert sensor.name and min(sensor.fps, sensor.pixel_size_um) > 0
        assert 0 <= sensor.exposure_s <= 1.05 / sensor.fps, "the exposure, in seconds, must fit in a frame time"

    def test_frames_count_from_zero_and_are_stamped_on_the_hosts_clock(self, table: Table) -> None:
        before_ns = time.perf_counter_ns()
        with self._running(table) as camera:
            stamps = [self._next(camera).stamps for _ in range(8)]
            assert stamps[0].frame == 0
            assert all(a.frame < b.frame and a.exposed_ns < b.exposed_ns for a, b in pairwise(stamps))
            assert before_ns < stamps[0].exposed_ns and stamps[-1].exposed_ns <= time.perf_counter_ns()
            rate = 1e9 / np.median([(b.exposed_ns - a.exposed_ns) / (b.frame - a.frame) for a, b in pairwise(stamps)])
            assert 1 / 3 < rate / camera.sensor.fps < 3, f"frames came at {rate:.0f} fps"

    def test_queued_frames_keep_their_original_times(self, table: Table) -> None:
        """Otherwise the beam would aim at old particle positions."""
        with self._running(table) as camera:
            self._next(camera)
            time.sleep(_BACKLOG_S)
            stamps = [self._next(camera).stamps for _ in range(4)]
            span_s = (stamps[-1].exposed_ns - stamps[0].exposed_ns) / 1e9
            assert span_s > 1.5 / camera.sensor.fps, "four frames were stamped as if they had been taken at once"

    def test_its_controls_take_a_value_while_it_runs(self, table: Table) -> None:
        with self._running(table) as camera:
            last = self._next(camera).stamps.frame
            for name, control in camera.controls.items() if isinstance(camera, Adjustable) else ():
                assert name in CAMERA_CONTROLS and control.low <= control.value <= control.high
                assert isinstance(camera, Adjustable)
                wanted = control.value / 2 if name == "exposure_ms" else round((control.low + control.high) / 2)
                camera.adjust(name, wanted := max(wanted, control.low))
                assert np.isclose(camera.controls[name].value, wanted, rtol=0.05, atol=0.2)
            assert self._next(camera).stamps.frame > last

    def test_it_closes_twice_and_reopens_with_the_same_sensor(self, table: Table) -> None:
        with self._running(table) as first:
            self._next(first)
            first.close()
        with self._running(table) as second:
            shapes = [(each.name, each.field_um, each.dtype, each.corner_px) for each in (first.sensor, second.sensor)]
            assert shapes[0] == shapes[1]
            assert self._next(second).stamps.frame == 0

    def test_an_unknown_key_is_refused(self, table: Table) -> None:
        try:
            with self._running(table | {"no_such_key": 1}):
                raise AssertionError("a misspelt key would be ignored")
        except InputError as error:
            assert "no_such_key" in str(error)


class DeflectorContract:
    """Needs the fixtures `table` (a rig file's `[deflector]` table) and `photodiode`. These tests emit light.

    `photodiode` takes the instance's addresses and returns a context manager that yields a `Photodiode`.
    """

    spot_v = (0.1, -0.1, 0.3)  # x, y and amplitude
    emits = True  # False only for a deflector that has no laser

    @contextmanager
    def _open(self, table: Table, photodiode: Any) -> Iterator[tuple[Deflector, Photodiode]]:
        with (
            Instance.create() as instance,
            photodiode(instance.addresses) as last_lit_s,
            closing(_build("deflector", table, instance.addresses)) as deflector,
        ):
            yield deflector, last_lit_s

    def _feed(self, deflector: Deflector, volts: Array, seconds: float, age_s: float = 0.0) -> float:
        """Write tables for `seconds`. Returns the time of the last write."""
        until_s = time.perf_counter() + seconds
        while True:
            deflector.write(ScanTable(volts, 20e-6, round(1e9 * ((now_s := time.perf_counter()) - age_s))))
            if now_s > until_s:
                return now_s
            time.sleep(0.005)

    @property
    def _lit(self) -> Array:
        return np.tile(self.spot_v, (89, 1))

    def _light(self, deflector: Deflector, last_lit_s: Photodiode) -> float:
        began_s = time.perf_counter()
        while self.emits and last_lit_s() < began_s:
            assert time.perf_counter() < began_s + _TIMEOUT_S, "no light came"
            self._feed(deflector, self._lit, 0.02)
        return self._feed(deflector, self._lit, 0.02)

    def _assert_dark_soon_after(self, moment_s: float, last_lit_s: Photodiode) -> None:
        time.sleep(3 * _DARK_WITHIN_S)
        assert (late_s := last_lit_s() - moment_s) < _DARK_WITHIN_S, f"there was still light after {late_s:.3f} s"

    def test_it_starts_dark(self, table: Table, photodiode: Any) -> None:
        began_s = time.perf_counter()
        with self._open(table, photodiode) as (deflector, last_lit_s):
            self._feed(deflector, np.zeros((0, 3)), 0.1)
            assert last_lit_s() < began_s
            assert not isinstance(deflector, Clocked) or 0 <= deflector.lead_s < 1

    def test_a_dark_table_ends_the_light(self, table: Table, photodiode: Any) -> None:
        with self._open(table, photodiode) as (deflector, last_lit_s):
            lit_s = self._light(deflector, last_lit_s)
            self._feed(deflector, np.zeros((0, 3)), 2 * _DARK_WITHIN_S)
            self._assert_dark_soon_after(lit_s, last_lit_s)

    def test_it_goes_dark_by_itself_without_tables_and_lights_again(self, table: Table, photodiode: Any) -> None:
        with self._open(table, photodiode) as (deflector, last_lit_s):
            self._assert_dark_soon_after(self._light(deflector, last_lit_s), last_lit_s)
            self._light(deflector, last_lit_s)

    def test_an_old_table_gives_no_light(self, table: Table, photodiode: Any) -> None:
        began_s = time.perf_counter()
        with self._open(table, photodiode) as (deflector, last_lit_s):
            self._feed(deflector, self._lit, 0.3, age_s=1.0)
            assert last_lit_s() < began_s

    def test_closing_ends_the_light_and_may_be_repeated(self, table: Table, photodiode: Any) -> None:
        with self._open(table, photodiode) as (deflector, last_lit_s):
            lit_s = self._light(deflector, last_lit_s)
            deflector.close()
            self._assert_dark_soon_after(lit_s, last_lit_s)
