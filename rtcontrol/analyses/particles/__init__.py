"""Finding, measuring and following particles."""

from pathlib import Path

from rtcontrol.interfaces.declarations import Analysis, Demo

ANALYSIS = Analysis(
    f"{__name__}.analyzer:ParticleAnalyzer",
    "steer",
    Demo("simulated", counts=("swimmers", "tracers"), bench_cases=[(512, 500), (2048, 100)]),
    commands=[f"{__name__}.commands:track", f"{__name__}.taught.command:teach"],
    routes=f"{__name__}.taught.routes:router",
    view=Path(__file__).with_name("view"),
    report=f"{__name__}.report:add_to",
    is_default=True,
)
