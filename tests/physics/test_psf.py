"""PSFs and sensors against closed forms."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import j1

from rtcontrol.physics.psf import spline as splines
from rtcontrol.physics.psf.kinds import NAMED
from rtcontrol.physics.psf.vectorial import ZERNIKES, Microscope
from rtcontrol.physics.sensors import CameraNoise

ASTIGMATIC = NAMED["astigmatic"]
SPLINE = ASTIGMATIC.spline((1700, 100), (256, 256))


def test_a_low_na_gives_airys_pattern():
    places = np.arange(-40, 41) * 50.0 + 1e-6
    (image,) = Microscope(na=0.3, indices=(1.5, 1.5, 1.5)).images(np.zeros(len(ZERNIKES)), [0], places, [0], 1)
    v = 2 * np.pi / 670 * 0.3 * places
    np.testing.assert_allclose(image[0] / image.max(), (2 * j1(v) / v) ** 2, atol=0.015)


@pytest.mark.parametrize("term", [0, 1, 2, 4, 7])
def test_a_small_aberration_lowers_the_peak_by_the_marechal_formula(term):
    microscope, errors = Microscope(na=0.5, indices=(1.5, 1.5, 1.5)), np.zeros((2, len(ZERNIKES)))
    errors[1, term] = 25
    perfect, aberrated = (microscope.images(each, [0], [0], [0], 1).item() for each in errors)
    assert aberrated / perfect == pytest.approx(np.exp(-((2 * np.pi * 25 / 670) ** 2)), abs=0.006)


def test_astigmatism_turns_with_depth_and_changes_over_the_field():
    (x_below, y_below), (x_above, y_above) = ASTIGMATIC.widths_px(np.array([-300, 300]))
    assert (x_below > 1.5 * y_below, y_above > 1.5 * x_above) == (True, True)
    offsets = np.arange(-8.0, 9)
    centre, corner = (ASTIGMATIC.images(u, u, np.array([300]), offsets, offsets) for u in (0, 1))
    assert np.abs(corner - centre).max() > 0.2 * centre.max()


@given(st.floats(12, 240), st.floats(12, 240), st.floats(-700, 700))
def test_the_spline_and_its_derivatives_match_the_formula(x, y, z):
    def formula(x, y, z):
        return ASTIGMATIC.images(*place, np.array([z]), left + np.arange(20) - x, top + np.arange(20) - y)[0]

    out, place = splines.scratch_for(SPLINE), ASTIGMATIC.place(1700 + x, 100 + y)
    left, top = splines.evaluate(SPLINE, x, y, z, True, out)
    value, *slopes = out[:4].reshape(4, 23, 23)[:, :20, :20]
    assert np.abs(value - formula(x, y, z)).max() < 0.02 * value.max()
    for slope, step in zip(slopes, np.diag([0.02, 0.02, 5]), strict=True):
        expected = (formula(*(x, y, z) + step) - formula(*(x, y, z) - step)) / (2 * step.sum())
        assert np.abs(slope - expected).max() < 0.1 * np.abs(expected).max()


@pytest.mark.parametrize(("em_gain", "variance"), [(None, 40 + 1.5**2), (100, 2 * 40)])
def test_an_scmos_adds_read_noise_and_an_emccd_doubles_the_variance(em_gain, variance):
    electrons = (CameraNoise(em_gain=em_gain).read(np.full((400, 400), 40.0), np.random.default_rng(0)) - 100.0) * 0.5
    assert (electrons.mean(), electrons.var()) == pytest.approx((40, variance), rel=0.015)
