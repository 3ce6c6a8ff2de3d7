"""Blood-flow maps from multi-exposure speckle."""

from pathlib import Path

from rtcontrol.interfaces.declarations import Analysis, Demo

_CLOT = {"value": "flow", "set_point": 0.3, "relative": True, "baseline_s": 3.0, "mode": "reach", "light": "lowers"}
_VESSEL = {"center_um": [165.0, 124.0], "radius_um": 12.0}
ANALYSIS = Analysis(
    f"{__name__}.analyzer:SpeckleAnalyzer",
    "regulate",
    Demo("simulated-speckle", goal=("regulation", _CLOT | {"regions": [_VESSEL]})),
    commands=[f"{__name__}.commands:flow", f"{__name__}.commands:flow_calibrate"],
    view=Path(__file__).with_name("view"),
)
