"""What the rig is doing and seeing, and its settings."""

import io
import math
import time
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter, HTTPException, Query, Response
from starlette.concurrency import run_in_threadpool

from rtcontrol.api import responses
from rtcontrol.api.service import Service
from rtcontrol.geometry.measurement import MeasureRequest, patches
from rtcontrol.interfaces import particle_table
from rtcontrol.interfaces.errors import StateError
from rtcontrol.interfaces.messages import Result, Window
from rtcontrol.interfaces.status import Replay, Status
from rtcontrol.interfaces.validation import as_given
from rtcontrol.runtime.live.request_handler import ReplayRequest
from rtcontrol.storage.units import resolution_tags
from rtcontrol.transport.links import ask

_FRAME_TYPES = {"npy": "application/octet-stream", "tiff": "image/tiff"}
_NOT_FOUND: dict[int | str, Any] = {404: {"model": responses.Problem}}


def _binary(*media_types: str) -> dict[str, Any]:
    return {"response_class": Response, "responses": {200: {"content": {kind: {} for kind in media_types}}}}


def _when(result: Result) -> dict[str, Any]:
    exposed_s = result.stamps.exposed_ns / 1e9
    return {"frame": result.stamps.frame, "time_s": exposed_s, "age_s": time.perf_counter() - exposed_s}


def router(service: Service) -> APIRouter:
    routes, model = APIRouter(tags=["rig"]), service.rig.settings_model()

    @routes.get("/status", response_model=Status)
    def status() -> Any:
        """The laser, the loop's measured rate and latency, and the progress towards the pattern."""
        return service.ask("status")

    @routes.get("/particles", response_model=responses.Particles)
    async def particles() -> Any:
        """The newest tracks."""
        result = service.newest_result()
        if result is None:
            raise HTTPException(503, "No particles have been reported yet.")
        if particle_table.NAME not in result.tables:
            raise StateError("This rig's analyzer tracks no particles. Its results are in /stream.")
        table = result.tables[particle_table.NAME]
        names = table.dtype.names or ()
        rows = [dict(zip(names, row, strict=True)) for row in table.tolist()]
        for row in rows:
            row["x_um"], row["y_um"] = row.pop("position_um").tolist()
            row["angle_rad"] = None if math.isnan(row["angle_rad"]) else row["angle_rad"]
        return _when(result) | {"particles": rows}

    @routes.post("/measure", response_model=responses.Measured)
    async def measure(body: MeasureRequest) -> Any:
        """A value of the newest result in each region, as `regulate` would measure it. Null where there is none."""
        body.check_value(await service.ask_async("measures"))
        regions = await run_in_threadpool(patches, body, service.sensor)
        if (result := service.newest_result()) is None:
            raise StateError("The analyzer has given no result yet.")
        values = [region.measure(result, body.value, body.contrast) for region in regions]
        return _when(result) | {"values": [value if math.isfinite(value) else None for value in values]}

    @routes.get("/frame", **_binary(*_FRAME_TYPES.values()))
    def frame(format: Literal["npy", "tiff"] = "npy") -> Response:
        """The newest frame, without loss. The header `X-Frame` has its number."""
        if (number := service.ring.newest) < 0 or (pixels := service.ring.read(number)) is None:
            raise HTTPException(503, "The camera has sent no frame yet.")
        file = io.BytesIO()
        if format == "npy":
            np.save(file, pixels)
        else:
            import tifffile

            tifffile.imwrite(file, pixels, **resolution_tags(service.sensor.pixel_size_um))
        return Response(file.getvalue(), headers={"X-Frame": str(number)}, media_type=_FRAME_TYPES[format])

    @routes.get("/picture", **_binary("image/jpeg"))
    def picture(
        x_um: Annotated[float, Query(ge=-1e6, le=1e6)] = 0,
        y_um: Annotated[float, Query(ge=-1e6, le=1e6)] = 0,
        width_um: Annotated[float | None, Query(ge=0.01, le=1e6)] = None,
        width_px: Annotated[int, Query(ge=1, le=2048)] = 1024,
        height_px: Annotated[int | None, Query(ge=1, le=2048)] = None,
    ) -> Response:
        """The analyzer's accumulated image, such as a reconstruction. By default it shows the whole field."""
        if not service.ask("status")["stages"]["inference"].get("has_picture"):
            raise StateError("This rig's analyzer has no picture, or is being started again.")
        width, height = service.sensor.field_um
        height_px = height_px or int(np.clip(width_px * height / width, 1, 2048))
        window = Window(x_um, y_um, width_um or width, width_px, height_px)
        return Response(ask(service.instance.addresses["pictures"], window, bytes, 10.0), media_type="image/jpeg")

    @routes.delete("/picture")
    def clear_picture() -> None:
        """Clear the picture."""
        service.ask("clear_picture")

    @routes.get("/sim/truth", response_model=responses.Truth, response_model_exclude_unset=True, responses=_NOT_FOUND)
    def truth() -> Any:
        """The true positions of the simulated particles. For scoring: the controller never sees it."""
        if not service.rig.is_simulated:
            raise HTTPException(404, "Only a simulated rig has ground truth.")
        return ask(service.instance.addresses["truth"], "truth", dict, 2.0)

    @routes.get("/settings", response_model=model)
    def settings() -> Any:
        return service.ask("settings")

    @routes.patch("/settings", response_model=model)
    def change_settings(body: model) -> Any:  # type: ignore[valid-type]
        """Changes only the fields that are given."""
        return service.ask("settings", as_given(body))

    @routes.patch("/replay", response_model=Replay)
    def play(body: ReplayRequest) -> Any:
        """Pause, resume or seek a replay."""
        return service.ask("play", as_given(body))

    return routes
