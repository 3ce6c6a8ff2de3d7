"""The GenICam camera driver."""

import os
import signal
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.extras import import_extra
from rtcontrol.interfaces.messages import Control, Frame, Sensor, Stamps
from rtcontrol.interfaces.protocols import Addresses
from rtcontrol.transport.claims import claim
from rtcontrol_drivers.arrivals import Arrivals
from rtcontrol_drivers.genicam.features import Features
from rtcontrol_drivers.genicam.pixels import unpack
from rtcontrol_drivers.genicam.settings import GenICamSettings

_BUFFERS = 16  # harvesters' default of 3 loses frames at 200 fps
_CHECK_EVERY_S = 1.0
_SEARCH_PATH = "GENICAM_GENTL64_PATH"
_MAX_GAP = 1 << 15  # GigE Vision 1 has a 16-bit frame counter; a larger step is a wraparound


class GenICamCamera:
    Settings = GenICamSettings

    def __init__(self, settings: GenICamSettings, addresses: Addresses) -> None:
        self._gentl = import_extra("genicam.gentl", "genicam")
        with ExitStack() as opening:
            harvester = opening.enter_context(import_extra("harvesters.core", "genicam").Harvester())
            name, self._acquirer = self._open(harvester, settings)
            self._features = features = Features(self._acquirer.remote_device.node_map)
            features.apply(settings)
            fps = settings.fps if settings.trigger else features.fps
            if not fps:
                raise InputError("camera.fps: this camera does not state its rate, so it needs a trigger and fps.")
            self._format = features.get("PixelFormat")
            self.sensor = Sensor(
                name,
                features.get("Width"),
                features.get("Height"),
                "uint8" if self._format == "Mono8" else "uint16",
                settings.pixel_size_um,
                fps,
                exposure.value / 1000 if (exposure := self.controls.get("exposure_ms")) else 0.0,
                (features.get("OffsetX", 0) * settings.binning, features.get("OffsetY", 0) * settings.binning),
                settings.binning,
                triggered=settings.trigger is not None,
            )
            self._opened = opening.pop_all()
        self._number, self._incomplete, self._fps = -1, 0, fps
        self._last: tuple[int | None, int | None] = None, None

    def _open(self, harvester: Any, settings: GenICamSettings) -> tuple[str, Any]:
        producers = [settings.producer] if settings.producer else _installed_producers()
        for path in producers:
            harvester.add_file(str(path))
        harvester.update()
        # Reading the serial number directly raises if the producer does not know it.
        cameras = {each.property_dict["serial_number"] or each.id_: each for each in harvester.device_info_list}
        serial = settings.serial or (next(iter(cameras)) if len(cameras) == 1 else None)
        if not cameras:
            # Check only now: on Windows, this also rejects a producer whose libraries are on the PATH.
            for path in producers:
                try:
                    harvester.add_file(str(path), check_validity=True)
                except OSError as error:
                    raise InputError(f"No camera answers. camera.producer {path} cannot be loaded: {error}") from None
            raise InputError(f"No camera answers through {', '.join(map(str, producers))}. Check its cable and power.")
        if serial not in cameras:
            found = ", ".join(f'"{number}" ({each.model})' for number, each in cameras.items())
            cause = f"there is no camera {serial!r}" if serial else "there are several cameras, so name one"
            raise InputError(f"camera.serial: {cause}. The cameras are {found}.")
        name = f"{cameras[serial].model} {serial}"
        claim(f"The camera {name}")
        interrupt = signal.getsignal(signal.SIGINT)
        try:
            acquirer = harvester.create(cameras[serial])
        except self._gentl.GenericException as error:
            raise InputError(f"The camera {name} cannot be opened. Close any program that uses it. ({error})") from None
        finally:
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGINT, interrupt)  # harvesters replaced the handler
        if (streams := len(acquirer.data_streams)) != 1:  # harvesters would hand over a list of buffers
            raise InputError(f"The camera {name} has {streams} data streams, and rtcontrol reads cameras with one.")
        acquirer.num_buffers = _BUFFERS
        return name, acquirer

    @property
    def controls(self) -> dict[str, Control]:
        return self._features.controls

    def adjust(self, name: str, value: float) -> None:
        self._features.adjust(name, value)
        if not self.sensor.triggered:
            self._fps = self._features.fps or self._fps

    def start(self) -> None:
        """Start acquiring, oldest frame first, since the recorder needs every frame. Queued frames are backdated."""

        def count(*_: object, **__: object) -> None:
            self._incomplete += 1

        counter = type("Counter", (import_extra("harvesters.core", "genicam").Callback,), {"emit": count})()
        self._acquirer.add_callback(self._acquirer.Events.INCOMPLETE_BUFFER, counter)
        self._checked_s = time.perf_counter()
        self._arrivals = Arrivals()
        self._acquirer.start()

    def read(self, timeout_s: float) -> Frame | None:
        stream = self._acquirer.data_streams[0]
        was_waiting = bool(self._optional(stream, "num_awaiting_delivery"))
        if not was_waiting:
            self._arrivals.saw_none()
        # `fetch`, or a timeout of 0, can block forever.
        buffer = self._acquirer.try_fetch(timeout=max(timeout_s, 1e-3), is_raw=True)
        if buffer is None:
            if time.perf_counter() - self._checked_s > _CHECK_EVERY_S:  # no frames may mean a disconnected cable
                self._features.check_connection()
                self._checked_s = time.perf_counter()
            return None
        was_waiting = was_waiting or bool(self._optional(stream, "num_awaiting_delivery"))  # if the host stalled
        try:
            frame_id, camera_ns = self._optional(buffer, "frame_id"), self._optional(buffer, "timestamp_ns") or None
            stamps = self._stamps(frame_id, camera_ns, was_waiting)
            data = np.frombuffer(buffer.raw_buffer, np.uint8, offset=self._optional(buffer, "image_offset") or 0)
            padding = self._optional(buffer, "padding_x") or 0
            return Frame(unpack(data, self._format, self.sensor.width_px, self.sensor.height_px, padding), stamps)
        finally:
            buffer.parent.queue_buffer(buffer)

    def _stamps(self, frame_id: int | None, camera_ns: int | None, was_waiting: bool) -> Stamps:
        """Frames that were lost or incomplete leave a gap in the numbers."""
        (last_id, last_ns), self._last = self._last, (frame_id, camera_ns)
        by_id = 0 if frame_id is None or last_id is None else frame_id - last_id
        passed = by_id if 0 < by_id < _MAX_GAP else 1 + self._incomplete * (self._number >= 0)
        self._number, self._incomplete = self._number + passed, 0
        since_s = (camera_ns - last_ns) / 1e9 if camera_ns and last_ns else passed / self._fps
        return Stamps(self._number, self._arrivals.stamp(was_waiting, since_s), camera_ns)

    def _optional(self, module: Any, name: str) -> int | None:
        try:
            return int(getattr(module, name))
        except self._gentl.GenericException:
            return None

    def close(self) -> None:
        self._opened.close()


def _installed_producers() -> list[Path]:
    folders = [Path(each) for each in os.environ.get(_SEARCH_PATH, "").split(os.pathsep) if each]
    found = [path for folder in folders for path in sorted(folder.glob("*.cti"))]
    if not found:
        raise InputError(
            f"camera.producer: no .cti file is named here or found through {_SEARCH_PATH}. "
            "Install the camera vendor's GenTL producer."
        )
    return found
