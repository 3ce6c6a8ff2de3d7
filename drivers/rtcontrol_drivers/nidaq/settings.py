"""The `[deflector]` table for an NI-DAQmx card."""

from typing import Self

from pydantic import Field, model_validator

from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.protocols import Strict

_LINE = r"^port\d+/line\d+$"
_OUTPUT = r"^ao\d+$"


class NiDaqSettings(Strict):
    device: str = Field(pattern=r"^[\w-]+$", description="The card's name in NI MAX", examples=["Dev1"])
    amplitude: str = Field(pattern=_OUTPUT, description="The analog output for the laser power", examples=["ao2"])
    gate: str = Field(
        pattern=_LINE, description="The digital output that enables the laser when high", examples=["port0/line0"]
    )
    x: str | None = Field(
        None,
        pattern=_OUTPUT,
        description="Analog output for x. Omit x and y for an undeflected laser",
        examples=["ao0"],
    )
    y: str | None = Field(None, pattern=_OUTPUT, examples=["ao1"])
    beam_diameter_mm: float | None = Field(
        None, gt=0, le=20, description="Beam diameter in the deflector's crystal; required with x and y", examples=[2.0]
    )
    center_v: tuple[float, float] = Field((0.0, 0.0), description="The x and y voltages of the undeflected beam")
    range_v: tuple[float, float] = Field((-10.0, 10.0), description="The allowed range of all output voltages")
    interlock: str | None = Field(
        None,
        pattern=_LINE,
        description="The digital input that must be high for the laser to be on",
        examples=["port0/line1"],
    )
    lead_ms: float = Field(10.0, ge=1, le=50, description="Output buffer: adds this latency, survives this stall")
    grpc: str | None = Field(None, description="host:port of an NI gRPC Device Server", examples=["localhost:31763"])

    @model_validator(mode="after")
    def _check_wiring(self) -> Self:
        if len({self.x is None, self.y is None, self.beam_diameter_mm is None}) > 1:
            raise ValueError("x, y and beam_diameter_mm go together. Give all three, or none for an undeflected laser")
        wires = [each for each in (self.x, self.y, self.amplitude, self.gate, self.interlock) if each]
        if len(set(wires)) < len(wires):
            raise ValueError("one channel is named twice")
        if not self.range_v[0] <= 0 < self.range_v[1]:
            raise ValueError("range_v must include 0 V, which is dark")
        return self

    @property
    def wiring(self) -> str:
        channels = f"{self.device} with x on {self.x} and y on {self.y}"
        return f"{channels}, about {list(self.center_v)} V, and a lead of {self.lead_ms:g} ms"

    def check_volts(self, deflection_v: float, amplitude_v: float) -> None:
        ends = [centre + side * deflection_v for centre in self.center_v for side in (-1, 1)] if self.x else []
        if not all(self.range_v[0] <= each <= self.range_v[1] for each in [*ends, amplitude_v]):
            raise InputError("deflector.range_v: it must hold center_v ± laser.max_deflection_v and laser.power_table")
