"""Particle diffusometry: the diffusion coefficient of beads, from a short clip of them."""

from pathlib import Path

from rtcontrol.interfaces.declarations import Analysis, Demo

_HEATING = {"value": "diffusion_um2_s", "set_point": 1.6, "response_s": 0.9, "max_dose_mj": 3600.0}
ANALYSIS = Analysis(
    f"{__name__}.analyzer:DiffusionAnalyzer",
    "regulate",
    Demo("simulated-diffusion", settings={"diameter_um": 0.4}, goal=("regulation", _HEATING)),
    commands=[f"{__name__}.commands:diffusion"],
    view=Path(__file__).with_name("view"),
)
