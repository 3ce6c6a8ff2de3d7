"""`POST /teach`: teach a detector from marks in the newest frame."""

from typing import Any

import numpy as np
from fastapi import APIRouter
from pydantic import BaseModel, Field

from rtcontrol.analyses.particles.taught.examples import Examples
from rtcontrol.api.service import Service
from rtcontrol.interfaces.errors import StateError


class Taught(BaseModel):
    detector: dict[str, Any] = Field(description="Save this as a JSON file, and name that as the analyzer's model")
    found: list[tuple[float, float, float]] = Field(description="x, y and radius in pixels, in the same frame")


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["particles"])

    @routes.post("/teach", response_model=Taught)
    def teach(body: Examples) -> Any:
        """Make a detector for the kind of particle that is marked in the newest frame. The running one stays."""
        from rtcontrol.analyses.particles.taught import teaching
        from rtcontrol.analyses.particles.taught.templates import TemplateModel

        if (number := service.ring.newest) < 0 or (frame := service.ring.read(number)) is None:
            raise StateError("The camera has sent no frame yet.")
        templates = teaching.teach(frame, body)
        found = (model := TemplateModel(templates))(frame, model.threshold)
        return {"detector": templates.model_dump(), "found": np.column_stack([found.centres, found.radii]).tolist()}

    return routes
