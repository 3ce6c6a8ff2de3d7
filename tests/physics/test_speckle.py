"""Speckle's closed forms against integration, and its simulator against the closed forms and against stepping."""

import numpy as np
import pytest
from scipy.integrate import quad

from rtcontrol.physics.speckle import vessels
from rtcontrol.physics.speckle.field import Speckle, SpeckleNoise
from rtcontrol.physics.speckle.model import blur, squared_contrast, summed_blur

SHAPE = (192, 192)


@pytest.fixture(scope="module")
def grains():
    return SpeckleNoise(SHAPE, 2.0, np.random.default_rng(0))


def speckle(grains, rate, dynamic, beta=1.0):
    return Speckle(grains, np.full(SHAPE, rate), np.full(SHAPE, dynamic), beta, np.random.default_rng(1))


@pytest.mark.parametrize("power", [0.5, 1, 2])
def test_the_blur_is_the_integral_of_the_correlation(power):
    for x in (1e-9, 1e-3, 0.009, 0.011, 0.09, 0.11, 0.3, 0.33, 2, 40):
        integral = quad(lambda t, x=x: 2 * (1 - t) * np.exp(-((t * x) ** power)), 0, 1)[0]
        assert blur(x, power) == pytest.approx(integral, rel=1e-6)
    rates = np.geomspace(0.01, 100, 9)
    assert summed_blur(rates, 0.5, 0.5 * np.arange(10)[None], power) == pytest.approx(blur(5 * rates, power))


@pytest.mark.parametrize(("dynamic", "beta"), [(1, 1), (0.7, 0.4)])
@pytest.mark.parametrize("rate", [0, 0.05, 1, 4, 400])
def test_frames_and_their_sums_have_the_contrast_of_the_closed_form(grains, rate, dynamic, beta):
    sample = speckle(grains, rate, dynamic, beta)
    frames = np.array([sample.expose(1) for _ in range(20)])
    for count in (1, 2, 20):
        sums = frames.reshape(-1, count, *SHAPE).mean(axis=1)
        assert sums.var() / sums.mean() ** 2 == pytest.approx(squared_contrast(count * rate, dynamic, beta), rel=0.05)
    long = sample.expose(50)
    assert long.var() / long.mean() ** 2 == pytest.approx(squared_contrast(50 * rate, dynamic, beta), rel=0.05)


def test_dead_time_lowers_the_contrast_of_a_sum_as_the_model_says(grains):
    sample, total = speckle(grains, 0.3, 1), 0
    for _ in range(10):
        total = total + sample.expose(1)
        sample.pause(2)
    (expected,) = summed_blur(np.array([2 * 0.3]), 1, 3 * np.arange(10)[None])
    assert total.var() / total.mean() ** 2 == pytest.approx(expected, rel=0.05)
    assert expected < 0.5 * squared_contrast(10 * 0.3)


def test_a_drawn_frame_has_the_variance_and_grain_of_a_stepped_one(grains):
    rng, rate, steps = np.random.default_rng(2), 12, 96
    pupil = np.hypot(*np.meshgrid(*[np.fft.fftfreq(SHAPE[0])] * 2)) <= 0.25

    def field():
        return np.fft.ifft2(pupil * (rng.standard_normal((*SHAPE, 2)) @ (1, 1j)), norm="ortho") / np.sqrt(
            2 * pupil.mean()
        )

    moving, still, kept, stepped = field(), field(), np.exp(-rate / steps), 0
    for _ in range(steps):
        moving = kept * moving + np.sqrt(1 - kept**2) * field()
        stepped = stepped + np.abs(np.sqrt(0.9) * moving + np.sqrt(0.1) * still) ** 2 / steps

    def statistics(light):
        return light.mean(), light.var(), np.corrcoef(light[:, 1:].ravel(), light[:, :-1].ravel())[0, 1]

    assert statistics(speckle(grains, rate, 0.9).expose(1)) == pytest.approx(statistics(stepped), rel=0.06)


def test_a_channel_carries_its_stated_flow_and_a_fork_loses_none():
    assert vessels.mean_speed_mm_s(1, 300) == pytest.approx(0.74, abs=0.005)
    profile = vessels.channel((200, 200), (100, 100), 0.4, 60)
    assert profile[profile > 0].mean() == pytest.approx(1, abs=0.01)
    trunk, *others = vessels.tree((0, 100), 0, 20, np.random.default_rng(0))
    assert sum(each.radius_px**3 for each in others if each.parent == 0) == pytest.approx(trunk.radius_px**3)
