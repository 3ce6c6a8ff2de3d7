"""The simulated beads, against tracking and against geometrical optics."""

import numpy as np
import pytest
import trackpy

from rtcontrol.physics import diffusion_optics as optics
from rtcontrol.physics import stokes_einstein
from rtcontrol.physics.diffusion_clips import Clip


def test_tracked_beads_have_the_clips_flow_and_diffusion_and_new_ones_enter():
    frames = Clip(0.8, flow="uniform", speed_px=4, size_px=(256, 256), particles=800, frames=70).film(
        np.random.default_rng(0)
    )
    trackpy.quiet()
    found = trackpy.batch(frames[:25], 7, minmass=200, characterize=False, processes=1)
    steps = trackpy.link(found, 9).sort_values(["particle", "frame"]).groupby("particle")[["x", "y"]].diff().dropna()
    assert steps.mean().tolist() == pytest.approx([4, 0], abs=0.15)
    spread = 1.483 * (steps - steps.median()).abs().median().mean()  # which the few wrong links do not move
    assert spread**2 / 2 == pytest.approx(0.8, rel=0.12)
    assert frames[-1].sum() == pytest.approx(frames[0].sum(), rel=0.4)  # by then the first beads have all left


@pytest.mark.parametrize("depth_um", [-30, 0, 30])
def test_rays_near_the_axis_obey_the_lens_equation(depth_um):
    expected_um = 1e-4 * (358.75 + depth_um + 14_350 * (1 - (358.75 + depth_um) / 350)) / 40
    assert optics.landing_px(np.array([1e-4]), depth_um) * optics.PIXEL_UM == pytest.approx(expected_um, abs=1e-8)


def test_a_defocused_bead_is_a_ring_at_the_caustic_of_its_rays():
    light = np.zeros((129, 129), np.float32)
    optics.bead_image("defocused").draw(light, np.array([[64.0, 64.0]]), np.array([-30.0]), 1.0)
    caustic = optics.landing_px(np.linspace(0, 0.3, 999), -30).max()
    assert 10 + light[64, 74:].argmax() == pytest.approx(caustic, abs=1.2)


@pytest.mark.parametrize(("celsius", "mpa_s"), [(10, 1.306), (20, 1.002), (40, 0.653), (80, 0.354)])
def test_the_viscosity_of_water_matches_the_tables(celsius, mpa_s):
    assert stokes_einstein.water_mpa_s(celsius) == pytest.approx(mpa_s, rel=0.01)
