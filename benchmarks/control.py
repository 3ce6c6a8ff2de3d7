"""The default policy beside the paper's rule in lock step; the cost of a control step; and calibration."""

import time

import numpy as np
from peers import machine

from rtcontrol import Simulation
from rtcontrol.laser.calibration import BeamMap
from rtcontrol.laser.multiplexer import Multiplexer
from rtcontrol.runtime.calibration.alignment_rigs import WITHOUT_FILTER, SimulatedAlignmentRig
from rtcontrol.runtime.calibration.procedure import calibrate
from rtcontrol_drivers.simulated.optics import power_meter_table
from rtcontrol_drivers.simulated.settings import SimulatedSettings
from rtcontrol_models.tables import markdown

POWERS_MW = (0.03, 0.045, 0.065, 0.09, 0.13, 0.19, 0.25)


def holding_nm(policy, frame_ms, latency_ms, power_mw):
    """Four swimmers, so that the whole beam can give each of them any of the powers."""
    simulation = Simulation(
        frame_ms=frame_ms,
        latency_ms=latency_ms,
        camera={"width_px": 224, "height_px": 224, "swimmers": 4, "tracers": 0},
        policy={"type": policy},
        settings={"particle_power_mw": power_mw, "power_mw": 4 * power_mw},
    )
    simulation.world.sample.positions_um[:] = targets = [[3.5, 3.5], [3.5, 8.5], [8.5, 3.5], [8.5, 8.5]]
    simulation.set_pattern(targets_um=targets)
    simulation.run(1)
    return 1000 * simulation.run(1200 * frame_ms / 1000).rms_error_um()


def formation_s(policy, seed, power_mw, particle_power_mw):
    """Until every target of a 5 × 5 grid has had a swimmer within 0.5 µm at once."""
    simulation = Simulation(
        seed=seed,
        frame_ms=40,
        latency_ms=10,
        camera={"swimmers": 25, "tracers": 0, "speed_um_s_per_mw": 40 * max(1, 25 * power_mw)},
        policy={"type": policy},
        # More than the demo's whole beam is had by making each milliwatt count for more, for both policies alike.
        settings={
            "power_mw": min(1, 25 * power_mw),
            "particle_power_mw": min(0.5, particle_power_mw / max(1, 25 * power_mw)),
        },
    )
    simulation.set_pattern(shape="grid", count=25, spacing_um=4)
    while simulation.time_s < 90:
        trace = simulation.run(0.4)
        if (formed := trace.errors_um().max(axis=1) < 0.5).any():
            return trace.time_s[formed.argmax()]
    return np.inf


def step_ms():
    camera = {"swimmers": 100, "tracers": 0, "pixel_size_um": 0.13}
    simulation, spent = Simulation(camera=camera), {"analyse": [], "decide": [], "table": []}

    def timed(owner, name):
        function = getattr(owner, name)

        def call(*arguments):
            start = time.perf_counter()
            answer = function(*arguments)
            spent[name].append(1000 * (time.perf_counter() - start))
            return answer

        setattr(owner, name, call)

    timed(simulation.analyzer, "analyse")
    timed(simulation.controller, "decide")
    timed(simulation.controller, "table")
    simulation.set_pattern(shape="grid", count=100, spacing_um=5.5)
    simulation.run(3)
    return np.mean(spent["decide"]) + np.mean(spent["table"]), np.mean(spent["analyse"])


def calibration_errors(seed):
    rng = np.random.default_rng(seed)
    beam = {"rotation_deg": rng.uniform(0, 360), "mirror": bool(seed % 2), "um_per_volt": rng.uniform(22, 60)}
    beam |= {"stretch": rng.uniform(0.9, 1.2), "quadratic": rng.uniform(-0.05, 0.05), "falloff": rng.uniform(0.3, 0.8)}
    bench = SimulatedAlignmentRig(SimulatedSettings(seed=seed, beam=beam, **WITHOUT_FILTER), 0.1)
    places, multiplexer = rng.uniform(0, 27.2, (200, 2)), Multiplexer(power_meter_table(), 1.0)
    aims = BeamMap(calibrate(bench, 1.0, ""), bench.sensor)(places)
    foci = np.vstack([bench.world.optics.foci(multiplexer.scan(aim[None], np.array([0.2]), 1.0)[0]) for aim in aims])
    return np.hypot(*(foci[:, :2] - places).T).max() / 0.0533, np.abs(foci[:, 2] / 0.2 - 1).max()


def main():
    control_ms, detection_ms = step_ms()
    print(
        f"On {machine()}, 100 particles at 512²: control {control_ms:.2f} ms a frame, detection {detection_ms:.2f} ms\n"
    )
    position_px, power = np.max([calibration_errors(seed) for seed in range(10, 20)], axis=0)
    print(f"Calibration of ten unknown optics, at worst: position {position_px:.3f} px, power {power:.1%}\n")

    rows, best = [], {}
    for frame_ms, latency_ms in ((40, 40), (40, 10), (20, 10), (5, 4)):
        baseline, power = min((holding_nm("nearest", frame_ms, latency_ms, each), each) for each in POWERS_MW)
        errors = (baseline, *(holding_nm("steer", frame_ms, latency_ms, each) for each in (power, POWERS_MW[-1])))
        best[frame_ms, latency_ms] = power
        rows.append([f"{frame_ms} / {latency_ms}", f"{power:g}", *(f"{error:.0f}" for error in errors)])
    header = ["Frame / latency ms", "Its best mW", "Paper's rule, nm", "Default at that power", "Default at 0.25 mW"]
    print(markdown(header, rows), "\n")

    power = best[40, 10]
    contenders = {
        f"Paper's rule, {power:g} mW each": ("nearest", power),
        "Default, the same total": ("steer", 0.4),
        f"Default, also at most {power:g} mW each": ("steer", power),
    }
    rows = []
    for name, (policy, cap_mw) in contenders.items():
        seconds = [formation_s(policy, seed, power, cap_mw) for seed in range(5)]
        rows.append([name, f"{np.median(seconds):.1f}", ", ".join(f"{each:.1f}" for each in seconds)])
    print(markdown(["Forming 25 targets at 40 / 10 ms", "Median s", "Five starts"], rows))


if __name__ == "__main__":
    main()
