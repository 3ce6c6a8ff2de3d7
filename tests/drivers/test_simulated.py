"""The simulated world against physics."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from rtcontrol.interfaces.messages import ScanTable
from rtcontrol.interfaces.protocols import DEAD_MAN_S
from rtcontrol_drivers.simulated.settings import SimulatedSettings
from rtcontrol_drivers.simulated.world import World


def world(**settings):
    return World(SimulatedSettings(**{"seed": 1} | settings))


def test_particles_diffuse_by_the_stokes_einstein_law():
    sample, path = world(swimmers=6, tracers=6).sample, []
    for _ in range(2000):
        sample.advance(0.005, np.zeros((0, 3)))
        path.append(sample.positions_um.copy())
    diffusion = np.mean(np.diff(path, axis=0) ** 2, axis=(0, 2)) / (2 * 0.005)
    assert diffusion[:6].mean() == pytest.approx(0.08, rel=0.05)
    assert diffusion[6:].mean() == pytest.approx(0.08 * 1.09 / 0.25, rel=0.05)


def test_a_crowd_never_overlaps_or_leaves_the_chamber():
    sample = world(swimmers=60, tracers=0).sample
    sample.advance(2.0, np.array([[13.0, 13.0, 1.0]]))
    assert pdist(sample.positions_um).min() > 2 * 1.09 - 0.02
    assert 1.09 <= sample.positions_um.min() < sample.positions_um.max() <= 27.29 - 1.09


@pytest.mark.parametrize(("peak", "expected"), [(6, 5.9), (12, 9.6), (30, 12.7), (100, 15.5)])
def test_speed_saturates_because_the_swimmer_slides_out_of_the_beam(peak, expected):
    sample = world(swimmers=1, tracers=0, diffusion_um2_s=0, speed_um_s_per_mw=peak).sample
    sample.positions_um[:] = 2, 13
    seen = [2.0, 2.0]
    for _ in range(30):  # 40 ms frames, each acted on 40 ms late
        sample.advance(0.04, np.array([[seen[-2] - 0.55, 13, 1.0]]))
        seen.append(sample.positions_um[0, 0])
    assert (seen[-1] - seen[-21]) / 0.8 == pytest.approx(expected, rel=0.05)


def test_the_whole_beam_gives_forty_microns_a_second_and_tracers_none():
    sample = world(swimmers=1, tracers=1, diffusion_um2_s=0).sample
    sample.positions_um[:] = [[10, 10], [20, 20]]
    sample.advance(1e-3, np.array([[10 - 0.85 * 1.09, 10, 1.0], [19.8, 20, 1.0]]))
    np.testing.assert_allclose((sample.positions_um - [[10, 10], [20, 20]]) / 1e-3, [[40, 0], [0, 0]], atol=0.3)


def test_the_dead_man_timer_is_fed_only_by_fresh_tables():
    rig, table = world(), ScanTable(np.array([[0.0, 0.0, 1.0]]), 1e-5, 0)
    rig.receive(table)
    assert sum(dose[0, 2] for dose in rig.advance(1.0)) == pytest.approx(DEAD_MAN_S)
    rig.receive(table)
    assert rig.advance(1.01) == []
    assert not rig.truth()["beam_on"]


def test_frames_have_the_stated_snr_and_fresh_noise():
    rig = world(swimmers=1, tracers=0, diffusion_um2_s=0)
    frames = np.array([rig.expose(0.005 * n).astype(float) for n in range(1, 101)])
    mean = frames.mean(axis=0)
    noise = (frames - mean).std()
    assert (np.sort(mean.ravel())[-100:].mean() - np.median(mean)) / noise == pytest.approx(10, rel=0.03)
    assert abs(np.corrcoef((frames[0] - mean).ravel(), (frames[1] - mean).ravel())[0, 1]) < 0.03
