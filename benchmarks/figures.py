"""Draw the docs' plots: the paper's Figure 3 with its own rule at 40 ms, and the interaction rules."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from scipy.optimize import curve_fit

from rtcontrol import Simulation

IMAGES = Path(__file__).parents[1] / "docs/images"
FRAME_S, DIFFUSION = 0.04, 0.08
ALONE = {"swimmers": 1, "tracers": 0}


def papers_rig(power_mw, latency_ms=40, **camera):
    return Simulation(
        frame_ms=1000 * FRAME_S,
        latency_ms=latency_ms,
        camera=camera,
        policy={"type": "nearest"},
        laser={"max_particle_power_mw": 1},
        settings={"particle_power_mw": power_mw, "focus_offset_um": 0.55},
    )


def shuttle_speed(power_mw):
    simulation, speeds = papers_rig(power_mw, height_px=128, **ALONE), []
    simulation.world.sample.positions_um[0] = 3, 3.4
    for x in (25, 2) * 3:
        simulation.set_pattern(targets_um=[[x, 3.4]])
        simulation.run(0.2)
        path = simulation.run(1.2).positions_um[:, 0, 0]
        speeds.append(abs(path[-1] - path[0]) / (1.2 - FRAME_S))
    return np.mean(speeds)


def holding_error(power_mw, latency_ms):
    simulation = papers_rig(power_mw, latency_ms, width_px=160, height_px=160, **ALONE)
    simulation.world.sample.positions_um[0] = 4.2, 4.2
    simulation.set_pattern(targets_um=[[4.2, 4.2]])
    return 1000 * simulation.run(100).rms_error_um()


def picture(axes, simulation, title, **pattern):
    simulation.set_pattern(**pattern)
    simulation.run(25)
    trace, side = simulation.run(10), simulation.sensor.field_um[0]
    axes.imshow(simulation.frame, cmap="gray", extent=(0, side, side, 0))
    for kind, path in zip(trace.classes, trace.positions_um.swapaxes(0, 1), strict=True):
        axes.plot(*path.T, color="gold" if kind == "ring" else "cyan", linewidth=0.5)
    for particle in simulation.particles:
        colour = "gold" if particle["class"] == "ring" else "cyan"
        axes.add_patch(
            Circle(particle["position_um"], particle["radius_um"] + 0.4, fill=False, color=colour, linewidth=0.8)
        )
    axes.set(title=f"{title}: {1000 * trace.rms_error_um():.0f} nm", xlabel="µm", xlim=(0, side), ylim=(side, 0))


def figure_3():
    figure = Figure(figsize=(10, 9), layout="constrained")
    speed, error, grid, hexagon = figure.subplots(2, 2).flat
    powers = np.array([0.04, 0.08, 0.15, 0.25, 0.4, 0.6, 0.8, 1.0])
    speeds, smooth = [shuttle_speed(power) for power in powers], np.linspace(0.02, 1, 200)

    measured = [0, *powers], [0, *speeds]

    def saturating(power, most, rate):
        return most * (1 - np.exp(-rate * power))

    fit, _ = curve_fit(saturating, powers, speeds, (12, 2))
    speed.plot(powers, speeds, "o", label="simulated")
    speed.plot(smooth, saturating(smooth, *fit), label=f"v = {fit[0]:.1f} µm/s × (1 − exp(−bP))")
    speed.axhline(12, color="0.5", linestyle="--", label="the paper's limit")
    speed.set(title="Speed saturates", xlabel="power (mW)", ylabel="speed (µm/s)", ylim=0)

    powers = np.array([0.025, 0.04, 0.06, 0.08, 0.11, 0.15, 0.22, 0.32])
    for latency_ms in (10, 40):
        errors = [holding_error(power, latency_ms) for power in powers]
        error.plot(powers, errors, "o-", label=f"simulated, latency {latency_ms} ms: least {min(errors):.0f} nm")
    smooth = smooth[smooth < 0.33]
    v = np.interp(smooth, *measured)
    error.plot(smooth, 1000 * np.sqrt(6 * DIFFUSION**2 / v**2 + (v * FRAME_S) ** 2), "k", label="√(6D²/v² + v²τ²)")
    error.axhline(140, color="0.5", linestyle="--", label="the paper's least")
    error.set(title="Positioning error has a minimum", xlabel="power (mW)", ylabel="RMS error (nm)", ylim=(0, 500))
    for axes in (speed, error):
        axes.legend()
    picture(grid, papers_rig(0.09, 10, snr=1.5, tracers=0), "Nine at SNR 1.5", shape="grid", count=9, spacing_um=6)
    picture(hexagon, papers_rig(0.09, 10, swimmers=6, tracers=12), "Six among tracers", shape="hexagon", spacing_um=6)
    figure.savefig(IMAGES / "figure-3.jpg", dpi=85)


def vicsek_order(noise):
    simulation = Simulation(frame_ms=40, camera={"swimmers": 16, "tracers": 0, "pixel_size_um": 0.1})
    simulation.set_rule(name="vicsek", parameters={"noise": noise, "radius_um": 20})
    steps = np.diff(simulation.run(40).positions_um[125::5], axis=0)
    return np.linalg.norm((steps / np.linalg.norm(steps, axis=2, keepdims=True)).mean(axis=1), axis=1).mean()


def turning_rad_s(delay_s):
    simulation = Simulation(frame_ms=40, camera={"width_px": 256, "height_px": 256, **ALONE})
    simulation.set_rule(name="delayed_attraction", parameters={"delay_s": delay_s})
    x, y = (simulation.run(80).positions_um[499:, 0] - simulation.sensor.field_um[0] / 2).T
    return np.abs(np.diff(np.unwrap(np.arctan2(y, x))[::250])).mean() / 10


def rules():
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    order, orbit = figure.subplots(1, 2)
    noises = np.linspace(0, 1, 7)
    order.plot(noises, [vicsek_order(noise) for noise in noises], "o-", label="simulated")
    order.axhline(np.sqrt(np.pi / 16) / 2, color="0.5", linestyle="--", label="16 random headings")
    order.set(title="Vicsek alignment", xlabel="noise", ylabel="polar order of the true steps", ylim=(0, 1))
    delays = np.array([0, 0.3, 0.6, 0.9, 1.1, 1.3, 1.5, 1.7])
    orbit.plot(delays, [turning_rad_s(delay) for delay in delays], "o", label="simulated")
    # In a steady orbit the aim lags by θ = ω × delay, and ω = (speed / core) sin θ.
    lag = np.linspace(1e-3, np.pi / 2, 50)
    orbit.plot([0, *(1.1 * lag / np.sin(lag))], [0, *(np.sin(lag) / 1.1)], "k", label="theory, without diffusion")
    orbit.set(title="Delayed attraction", xlabel="delay (s)", ylabel="mean turning over 10 s (rad/s)")
    for axes in (order, orbit):
        axes.legend()
    figure.savefig(IMAGES / "rules.png", dpi=85)


if __name__ == "__main__":
    figure_3()
    rules()
