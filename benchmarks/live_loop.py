"""The real processes: rate, latency beside the paper's network alone, and how tightly patterns are held."""

import time
from pathlib import Path

import numpy as np
from peers import machine, median_ms, papers_network
from service import GRID

from rtcontrol.cli.launch import running
from rtcontrol_models.tables import markdown

RIGS = Path(__file__).parents[1] / "deploy/rigs"
RUNS = (
    ("Demo, nine", ["demo"], GRID),
    ("Demo, one", ["demo"], GRID[4:5]),
    ("Demo at 500 fps, nine", ["demo", "--fps", 500], GRID),
    ("2048² at 100 fps, nine", ["run", RIGS / "large.toml"], np.add(GRID, 41).tolist()),
    ("Harder, nine", ["run", RIGS / "harder.toml"], GRID),
    ("Realistic, nine", ["run", RIGS / "realistic.toml"], GRID),
)
HOLD_S = 20


def floor_nm(latency_ms, frame_s, exposure_s=0.001, diffusion=0.08):
    """σ² = 4D(L + τ/2), with L from the middle of the exposure. Localisation noise would add under 1 nm."""
    return 1000 * np.sqrt(4 * diffusion * (latency_ms / 1000 + exposure_s / 2 + frame_s / 2))


def measure(rig, targets):
    rig.set_pattern(targets)
    start = time.monotonic()
    rig.wait_until_settled()
    settled_s, squares = time.monotonic() - start, []
    while time.monotonic() < start + settled_s + HOLD_S:
        truth = rig.call("GET", "/sim/truth")["particles"]
        rings = np.array([[each["x_um"], each["y_um"]] for each in truth if each["class"] == "ring"])
        squares.append(np.square(rings - np.array(targets)[:, None]).sum(axis=2).min(axis=1))
        time.sleep(0.05)
    return rig.status(), settled_s, 1000 * np.sqrt(np.mean(squares))


def main():
    paper_ms = median_ms({"": papers_network(2)}, 5, 10)[""]
    print(f"On {machine()}, the paper's network alone takes {paper_ms:.1f} ms on both cores.\n")
    rows = []
    for name, arguments, targets in RUNS:
        with running(*arguments) as rig, rig.armed():
            status, settled_s, error_nm = measure(rig, targets)
        frames, latency = status["frames"], status["latency_ms"]
        rows.append(
            [
                name,
                f"{status['fps']:.1f}",
                f"{frames['skipped'] / frames['acquired']:.2%}",
                *(f"{latency[key]:.1f} ({latency[key] / paper_ms:.2f})" for key in ("p50", "p99")),
                f"{settled_s:.1f}",
                f"{error_nm:.0f}",
                f"{floor_nm(latency['p50'], 1 / status['fps']):.0f}",
            ]
        )
    print(markdown(["Rig", "fps", "Skipped", "Median ms", "p99 ms", "Settled s", "RMS nm", "Floor nm"], rows))
    print("\nIn brackets: as a share of the paper's network's time.")


if __name__ == "__main__":
    main()
