"""Python client for a running service. It takes and returns NumPy arrays."""

import contextlib
import io
import json
import math
import os
import threading
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import httpx
import numpy as np
from websockets.exceptions import ConnectionClosed, WebSocketException
from websockets.frames import CloseCode
from websockets.sync.client import connect

from rtcontrol.interfaces import molecule_table, particle_table
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError, StateError
from rtcontrol.interfaces.goals import public_name
from rtcontrol.runtime.goal_methods import GoalMethods
from rtcontrol.transport.instance import find_service

Json = dict[str, Any]

_POLL_S = 0.05


@dataclass(frozen=True)
class Update:
    """One frame's result, and the laser spots computed from it."""

    frame: int
    time_s: float  # the end of the exposure on the service's clock
    tables: dict[str, Array]  # structured arrays
    spots_um: Array  # (n, 2)
    power_mw: Array  # (n,)
    targets_um: Array  # (m, 2)

    @property
    def particles(self) -> Array:
        return self.tables[particle_table.NAME]


class Client(GoalMethods):
    """Without a `url`, the client finds your running service on this machine, and its token.

    A refused request raises `InputError` or `StateError`. No answer raises `ConnectionError`.
    """

    def __init__(self, url: str | None = None, token: str | None = None, timeout_s: float = 30.0) -> None:
        self.url, found = find_service(url or os.environ.get("RTCONTROL_URL"))
        token = token or found or os.environ.get("RTCONTROL_TOKEN")
        self._headers, self._timeout_s = {"Authorization": f"Bearer {token}"} if token else {}, timeout_s
        # A proxy from the environment would see the token.
        self._http = httpx.Client(base_url=self.url, headers=self._headers, timeout=timeout_s, trust_env=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def call(self, method: str, path: str, body: Mapping[str, Any] | None = None) -> Any:
        """Call any JSON endpoint. The body may hold NumPy values."""
        return self._send(method, path, body).json()

    def status(self) -> Json:
        return dict(self.call("GET", "/status"))

    def settings(self) -> Json:
        return dict(self.call("GET", "/settings"))

    def change_settings(self, **fields: Any) -> Json:
        return dict(self.call("PATCH", "/settings", fields))

    def frame(self) -> Array:
        """The newest raw camera frame."""
        return np.asarray(np.load(io.BytesIO(self._send("GET", "/frame").content)))

    def picture(self, **window: float) -> Array:
        """As `GET /picture`, in RGB."""
        from PIL import Image

        return np.asarray(Image.open(io.BytesIO(self._send("GET", f"/picture?{httpx.QueryParams(window)}").content)))

    def particles(self) -> Array:
        """The newest tracks, as a structured array."""
        rows = self.call("GET", "/particles")["particles"]
        rows = [each | {"position_um": (each["x_um"], each["y_um"])} for each in rows]
        return _table(particle_table.NAME, {name: [row[name] for row in rows] for name in particle_table.NAMES})

    def send_goal(self, slot: str, body: Mapping[str, Any] | None) -> None:
        self.call("DELETE" if body is None else "PUT", f"/{public_name(slot)}", body)

    def new_sample(self) -> None:
        """Declare a new sample, or a new place on it. This resets the dose, baselines and `reached`."""
        self.call("POST", "/sample")

    def measure(self, value: str, regions: Sequence[Json] = ()) -> Array:
        """As `POST /measure`: one number for each region, or for the whole field. NaN where there is none."""
        return np.array(self.call("POST", "/measure", {"value": value, "regions": list(regions)})["values"], float)

    def wait_until_settled(self, timeout_s: float = 60.0) -> Json:
        """Returns the status's `pattern`. Raises `StateError` at once if it cannot settle, or else `TimeoutError`."""
        until_s = time.perf_counter() + timeout_s
        while True:
            status = self.status()
            if (pattern := status["pattern"]) is None:
                raise StateError("There are no targets to settle on.")
            if status["laser"] != "armed":
                raise StateError(f"The laser is {'in fault: ' + status['fault'] if status['fault'] else 'disarmed'}.")
            if pattern["settled"]:
                return dict(pattern)
            if time.perf_counter() > until_s:
                errors = [target["error_um"] for target in pattern["targets"] if target["particle"] is not None]
                raise TimeoutError(
                    f"Not settled after {timeout_s:g} s: {len(errors)} of {len(pattern['targets'])} targets have a "
                    f"particle, and the furthest is {max(errors, default=math.nan):.2f} µm off."
                )
            time.sleep(_POLL_S)

    def stream(self, seconds: float = math.inf) -> Generator[Update, None, None]:
        """Yield each result for `seconds`. A reader that falls far behind sees gaps in `frame`."""
        address, until_s, first_s = f"ws{self.url.removeprefix('http')}/stream", time.perf_counter() + seconds, math.inf
        options: Json = {"proxy": None, "max_size": None, "ping_interval": None, "close_timeout": 0.2}
        try:
            with connect(address, additional_headers=self._headers, **options) as socket:
                while True:
                    timeout_s = None if seconds == math.inf else max(0, until_s - time.perf_counter()) + 1
                    try:
                        scene = json.loads(socket.recv(timeout_s))
                    except TimeoutError:
                        return
                    first_s = min(first_s, scene["time_s"])
                    if scene["time_s"] - first_s >= seconds:
                        return
                    tables = {name: _table(name, columns) for name, columns in scene["tables"].items()}
                    spots, targets = (np.reshape(scene[key], (-1, 2)) for key in ("spots_um", "targets_um"))
                    yield Update(scene["frame"], scene["time_s"], tables, spots, np.array(scene["power_mw"]), targets)
        except (WebSocketException, OSError) as error:
            if isinstance(error, ConnectionClosed) and error.rcvd and error.rcvd.code == CloseCode.SERVICE_RESTART:
                return  # a clean shutdown, as at the end of a replay
            raise ConnectionError(f"The stream from {self.url} has ended: {error}") from None

    @contextlib.contextmanager
    def armed(self, lease_s: float = 2.0) -> Iterator[None]:
        """Arm the laser for the block. If this process dies, the laser disarms after `lease_s`.

        If it was disarmed or went into fault meanwhile, the end of the block raises `StateError`.
        """
        done, renewer, refused = threading.Event(), None, False

        def renew() -> None:
            while not done.wait(lease_s / 5):
                with contextlib.suppress(ConnectionError, StateError):  # reported when the block ends
                    self._send("POST", "/laser/renew", lease, lease_s)

        try:
            try:
                # With the service's time stamp, a later disarm wins even if the network delays this request.
                body = {"lease_s": lease_s, "unless_disarmed_since_s": self.status()["time_s"]}
                lease = {"lease": self.call("POST", "/laser/arm", body)["lease"]}
            except (StateError, InputError):
                refused = True  # another client may have armed it, so do not disarm
                raise
            renewer = threading.Thread(target=renew, daemon=True)
            renewer.start()
            yield
            self.call("POST", "/laser/renew", lease)
        finally:
            done.set()
            if not refused:
                with contextlib.suppress(ConnectionError):  # the lease then expires
                    self.disarm()
            if renewer:
                renewer.join()

    def disarm(self) -> None:
        self.call("POST", "/laser/disarm")

    def reset(self) -> None:
        """Clear a fault."""
        self.call("POST", "/laser/reset")

    @contextlib.contextmanager
    def recording(
        self,
        name: str | None = None,
        *,
        note: str = "",
        every: int | None = None,
        seconds: float | None = None,
        gigabytes: float | None = None,
    ) -> Iterator[Path]:
        """Record during the block. Yields the folder on the service's machine. Raises if the recording failed."""
        fields = {"name": name, "note": note, "every": every, "seconds": seconds, "gigabytes": gigabytes}
        started = self.call("POST", "/recording", {key: value for key, value in fields.items() if value is not None})
        try:
            yield Path(started["folder"])
        except BaseException:
            with contextlib.suppress(ConnectionError, StateError):
                self._stop(started)
            raise
        if (ended := self._stop(started))["state"] == "failed":
            raise StateError(f"The recording {ended['folder']} failed: {ended['trouble']}")

    def mark(self, text: str, **values: Any) -> None:
        """Add a note or a stimulus to the running recording."""
        self.call("POST", "/marks", {"text": text, "values": values})

    def _stop(self, started: Json) -> Json:
        """Stop the recording, unless another one has started since."""
        if self.call("GET", "/recording")["id"] != started["id"]:
            return started
        ended = self.call("DELETE", "/recording")
        while ended["state"] == "finishing":
            time.sleep(_POLL_S)
            ended = self.call("GET", "/recording")
        return dict(ended)

    def _send(
        self, method: str, path: str, body: Mapping[str, Any] | None = None, timeout_s: float | None = None
    ) -> httpx.Response:
        content = None if body is None else json.dumps(body, default=lambda value: np.asarray(value).tolist())
        try:
            answer = self._http.request(method, path, content=content, timeout=timeout_s or self._timeout_s)
        except httpx.TransportError as error:
            raise ConnectionError(f"No rtcontrol service answers at {self.url}: {error}") from None
        if answer.is_success:
            return answer
        detail = answer.json()["detail"] if answer.headers.get("content-type") == "application/json" else answer.text
        raise {409: StateError, 500: ConnectionError, 503: ConnectionError}.get(answer.status_code, InputError)(detail)


def _table(name: str, columns: Mapping[str, list[Any]]) -> Array:
    arrays = {key: np.array([math.nan if each is None else each for each in values]) for key, values in columns.items()}
    kinds = [(key, array.dtype, array.shape[1:]) for key, array in arrays.items()]
    dtype = molecule_table.COLUMNS if name == molecule_table.NAME else np.dtype(kinds)
    dtype = particle_table.columns(columns["class"] or ["ring"]) if name == particle_table.NAME else dtype
    table = np.empty(len(next(iter(arrays.values()), ())), dtype)
    for key in dtype.names or ():
        table[key] = arrays[key].reshape(table[key].shape)
    return table
