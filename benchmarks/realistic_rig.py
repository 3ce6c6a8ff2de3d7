"""In lock step: how well nine swimmers are held on the realistic rig, and how often a particle changes its id."""

from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from rtcontrol import Simulation
from rtcontrol_models.tables import markdown

RIG = Path(__file__).parents[1] / "deploy/rigs/realistic.toml"
SETTLING_S, MATCH_UM = 8, 0.2


def held(simulation, seconds, classes):
    """The RMS distance from the targets in µm, and how often one of these classes got a new id while in view."""
    simulation.set_pattern(shape="grid", count=9, spacing_um=5)
    errors, ids, changes = [], {}, 0
    while simulation.time_s < seconds:
        trace, tracks = simulation.run(0), simulation.particles
        errors += [trace.errors_um()] if simulation.time_s > SETTLING_S else []
        truth = [
            each for each in simulation.world.particles() if each["class"] in classes and each.get("in_view", True)
        ]
        distances, rows = KDTree(tracks["position_um"]).query([(each["x_um"], each["y_um"]) for each in truth])
        for each, distance, particle in zip(truth, distances, tracks["id"][rows], strict=True):
            if distance < MATCH_UM:
                visit = each["id"], each.get("visit")
                changes, ids[visit] = changes + (ids.get(visit, particle) != particle), particle
    return float(np.sqrt(np.mean(np.square(errors)))), int(changes)


def held_on_the_realistic_rig(seed, seconds):
    return held(Simulation(RIG, seed=seed), seconds, ["ring"])


def main():
    rows = [["Realistic, 200 fps, swimmers", seed, *held_on_the_realistic_rig(seed, 60)] for seed in (11, 12, 13)]
    for seed in (11, 12, 13):
        rows.append(["Demo, 40 fps, all", seed, *held(Simulation(frame_ms=25, seed=seed), 60, ["ring", "spot"])])
    cells = [[name, str(seed), f"{1000 * rms_um:.0f}", str(changes)] for name, seed, rms_um, changes in rows]
    print(markdown(["Rig", "Seed", "RMS nm", "New ids in a minute"], cells))


if __name__ == "__main__":
    main()
