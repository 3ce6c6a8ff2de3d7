"""The forward models against their closed forms."""

import numpy as np
import pytest
from scipy.special import ndtr

from rtcontrol.physics import profiles as p
from rtcontrol.physics.thermophoresis import relative_speed

Y, X = np.mgrid[:80, :96] - np.array([40.7, 45.2])[:, None, None]
RHO, ANGLE = np.hypot(X, Y), 0.6
ALONG, ACROSS = X * np.cos(ANGLE) + Y * np.sin(ANGLE), Y * np.cos(ANGLE) - X * np.sin(ANGLE)
RIM = np.exp(-((RHO - 12) ** 2) / 8)
BAR = (ndtr((ALONG + 12) / 2) - ndtr((ALONG - 12) / 2)) * (ndtr((ACROSS + 5) / 2) - ndtr((ACROSS - 5) / 2))


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (p.SPOT, np.exp(-(RHO**2) / 72)),
        (p.RING, RIM),
        (p.JANUS, RIM * np.cos((np.arctan2(Y, X) - ANGLE) / 2) ** 2),
        (p.ELLIPSE, np.exp(-(ALONG**2) / 72 - ACROSS**2 / 12.5)),
        (p.ROD, BAR / (2 * ndtr(2.5) - 1)),
        (p.BEAD, np.exp(-(RHO**2) / (2 * 5.4**2)) - 0.5 * RIM),
    ],
    ids=p.PROFILES,
)
def test_a_drawn_particle_matches_its_formula(kind, expected):
    image = np.zeros(RHO.shape, np.float32)
    p.draw(
        image,
        np.array([kind]),
        np.array([[45.2, 40.7, 12, 5, 2, ANGLE, 0.5, 0, 0]], np.float32),
        np.ones(1, np.float32),
    )
    np.testing.assert_allclose(image, expected, atol=1e-3)


def test_speed_against_offset_matches_the_published_beam_model():
    speed = relative_speed(np.linspace(0, 3, 601), 1.09, 0.3)
    np.testing.assert_allclose(speed[50:301:50], [0.24, 0.55, 0.89, 0.98, 0.65, 0.24], atol=0.01)
