"""Single-molecule localisation."""

from pathlib import Path

from rtcontrol.interfaces.declarations import Analysis, Demo

ANALYSIS = Analysis(
    f"{__name__}.analyzer:MoleculeAnalyzer",
    "regulate",
    Demo("simulated-molecules", {"model": "deeploc-astigmatic"}, goal=("regulation", {"set_point": 0.06})),
    commands=[f"{__name__}.commands:{name}" for name in ("localize", "reconstruct", "beads")],
    view=Path(__file__).with_name("view"),
)
