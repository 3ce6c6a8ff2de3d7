"""The particles that a user marked."""

from pydantic import Field

from rtcontrol.interfaces.validation import Strict


class Examples(Strict):
    marks: list[tuple[float, float]] = Field(min_length=1, max_length=5, description="x and y in pixels")
    name: str = Field("particle", min_length=1, max_length=32, description="Of the particles' class")
    radius_px: float | None = Field(None, ge=1, le=500, description="By default it is measured")
