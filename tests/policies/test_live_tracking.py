"""Tracking in the loop: which particles may get light, when the scale is chosen, and that ids last."""

import numpy as np
import pytest
from realistic_rig import held_on_the_realistic_rig

from rtcontrol import Simulation
from rtcontrol.analyses.particles.analyzer import ParticleAnalyzer, ParticleSettings
from rtcontrol.geometry.measurement import MeasureRequest, patches
from rtcontrol.geometry.pattern import ParticleSelection
from rtcontrol.interfaces.messages import Frame, LiveSettings, Sensor, Stamps
from rtcontrol.physics import profiles as p

SENSOR, LIVE = Sensor("a camera", 400, 300, "float32", 0.1, 25, 0.001), LiveSettings(1, 1, None, 10, None)


def picture(radius=12):
    """A bright ring on the left, and two dark ones."""
    frame = np.random.default_rng(0).standard_normal((300, 400), np.float32)
    shapes = p.round_shapes(np.array([[70.0, 150], [200, 150], [330, 150]]), radius, radius / 6)
    p.draw(frame, np.full(3, p.RING), shapes, np.array([15, -15, -15], np.float32))
    return frame


@pytest.mark.parametrize(
    ("settings", "asked", "count"),
    [
        ({}, {}, 1),
        ({}, {"contrast": "dark"}, 2),
        ({}, {"contrast": "both"}, 3),
        ({"invert": True}, {}, 2),
        ({"invert": True, "contrast": "both"}, {}, 2),
        ({"invert": True, "contrast": "both"}, {"contrast": "bright"}, 1),
    ],
)
def test_which_contrast_is_steered_and_counted(settings, asked, count):
    result = ParticleAnalyzer(ParticleSettings(provider="cpu", **settings), SENSOR).analyse(
        Frame(picture(), Stamps(0, 0)), LIVE
    )
    table, request = result.tables["particles"], MeasureRequest(**asked)
    assert (
        ParticleSelection(**asked).selects(table).sum()
        == ParticleSelection(**asked, **{"class": "ring"}).selects(table).sum()
        == count
    )
    assert patches(request, SENSOR)[0].measure(result, "density", request.contrast) * 40 * 30 == pytest.approx(count)
    assert ParticleSelection(ids=table["id"].tolist()).selects(table).all()


@pytest.mark.parametrize(("armed", "scales"), [(False, [1, 1 / 3]), (True, [1])])
def test_the_scale_waits_for_particles_but_never_changes_while_armed(armed, scales):
    analyzer = ParticleAnalyzer(ParticleSettings(provider="cpu"), SENSOR)
    analyzer.analyse(Frame(np.zeros((300, 400), np.float32), Stamps(0, 0)), LIVE)
    assert analyzer.about["scales"] is None
    for number in range(1, 5):
        analyzer.analyse(Frame(picture(50), Stamps(number, 0), armed), LIVE)
    assert analyzer.about["scales"] == pytest.approx(scales)


def test_the_demos_tracers_keep_their_ids_at_40_fps():
    simulation, ids = Simulation(frame_ms=25, seed=1), set()
    simulation.set_pattern(shape="grid", count=9, spacing_um=5)
    for _ in range(600):
        simulation.step()
        ids |= set(simulation.particles["id"][simulation.particles["age"] >= 3])
    assert len(ids) == 15


def test_on_the_realistic_rig_nine_swimmers_are_held_and_keep_their_ids():
    rms_um, changes = held_on_the_realistic_rig(seed=2, seconds=14)
    assert (rms_um < 0.08, changes) == (True, 0), rms_um
