"""The running estimate, and the loop that holds it with the laser."""

import math

import numpy as np
import pytest
from msgspec.structs import replace

from rtcontrol import Simulation
from rtcontrol.analyses.diffusion import ANALYSIS
from rtcontrol.analyses.diffusion.analyzer import DiffusionAnalyzer, LiveDiffusionSettings
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.messages import Frame, LiveSettings, Sensor, Stamps
from rtcontrol.interfaces.state import capture, restore
from rtcontrol.physics.diffusion_clips import Clip

SENSOR, LIVE = Sensor("test", 192, 192, "uint8", 0.5, 8.0, 0.0), LiveSettings(1, 1, None, 10, None)
FRAMES = Clip(1.0, "gaussian", "uniform", 2, size_px=(192, 192), particles=8000, frames=60, peak=90).film(
    np.random.default_rng(0)
)


def run(analyzer, numbers, fps=8):
    frames = (Frame(FRAMES[n], Stamps(n, 0, period_s=fps and 1 / fps)) for n in numbers)
    return [analyzer.analyse(frame, LIVE).images["diffusion_um2_s"] for frame in frames]


def test_the_laser_holds_a_diffusion_coefficient_and_with_it_the_temperature():
    camera = {"type": "simulated-diffusion", "width_px": 192, "height_px": 192, "beads": 250, "fps": 20}
    simulation = Simulation(camera=camera, analyzer={"diameter_um": 0.4})
    simulation.set_regulation(ANALYSIS.demo.goal[1])
    simulation.run(35)
    held = []
    for _ in range(10):
        simulation.run(1)
        held.append((simulation.world.truth()["temperature_c"], simulation.analyzer.about["derived"]["value"]))
    # Water has 0.705 mPa s at 36 °C, and there beads of 0.4 µm have 1.6 µm²/s.
    assert np.mean(held, axis=0) == pytest.approx([36, 36], abs=1.5)
    assert np.std(held, axis=0)[0] < 1.5


def test_an_empty_sample_is_never_heated():
    simulation = Simulation(camera={"type": "simulated-diffusion", "width_px": 128, "height_px": 128, "beads": 0})
    simulation.set_regulation(ANALYSIS.demo.goal[1])
    assert not simulation.run(3).power_mw.any()
    assert "No moving particles" in simulation.analyzer.about["reason"]


def test_a_gap_is_not_diffusion_and_constant_losses_withdraw_the_estimate():
    analyzer = DiffusionAnalyzer(LiveDiffusionSettings(), SENSOR)
    assert run(analyzer, [*range(10), *range(25, 45)])[-1].item() == pytest.approx(2, rel=0.08)
    assert math.isnan(run(analyzer, range(46, 60, 2))[-1].item())
    assert "lost" in analyzer.about["reason"]


def test_a_camera_that_falls_short_of_its_rate_is_timed():
    analyzer = DiffusionAnalyzer(LiveDiffusionSettings(), SENSOR)
    assert np.isnan(run(analyzer, range(20), fps=None)).all()
    assert run(analyzer, range(20, 36), fps=4)[-1].item() == pytest.approx(1, rel=0.08)


def test_a_restored_analyzer_goes_on_exactly_as_the_first():
    first, second = (DiffusionAnalyzer(LiveDiffusionSettings(map_cells=2), SENSOR) for _ in range(2))
    run(first, range(23))
    restore(capture(first), second)
    maps = np.array(run(first, range(23, 35)))
    assert maps == pytest.approx(np.full((12, 2, 2), 2), rel=0.25)
    assert np.array_equal(maps, run(second, range(23, 35)))


def test_repeated_frames_are_left_out_live_and_after_a_restore():
    first, second = (DiffusionAnalyzer(LiveDiffusionSettings(), SENSOR) for _ in range(2))
    frames = [Frame(FRAMES[n // 2], Stamps(n, 0, period_s=1 / 16)) for n in range(100)]
    for frame in frames[:41]:
        first.analyse(frame, LIVE)
    restore(capture(first), second)
    found = [[each.analyse(f, LIVE).images["diffusion_um2_s"].item() for f in frames[41:]] for each in (first, second)]
    assert found[0] == found[1] == pytest.approx([2] * 59, rel=0.08)


def test_a_replay_is_never_measured_at_an_assumed_rate():
    with pytest.raises(InputError, match="--pixel-size-um and --fps"):
        DiffusionAnalyzer(LiveDiffusionSettings(), replace(SENSOR, assumed=("pixel_size_um", "fps")))
