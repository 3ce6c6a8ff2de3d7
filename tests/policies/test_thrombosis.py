"""Photothrombosis on the simulated cortex, through the live analyzer."""

import numpy as np
import pytest

from rtcontrol import Simulation
from rtcontrol.interfaces.messages import Window

THROMBOSIS = {"value": "flow", "light": "lowers", "relative": True, "mode": "reach", "baseline_s": 0.3}


def cortex(**camera):
    return Simulation(camera={"type": "simulated-speckle", "width_px": 128, "height_px": 96} | camera)


def test_the_chosen_vessel_is_lit_until_its_flow_has_fallen_and_the_other_branch_is_not_lit():
    simulation = cortex(pixel_size_um=3.12, clot_mj_per_um=0.05)
    vessel = simulation.world.particles()[1]
    region = {"center_um": [vessel["x_um"], vessel["y_um"]], "radius_um": 10}
    simulation.set_regulation(THROMBOSIS, set_point=0.4, regions=[region], response_s=0.2)
    assert simulation.run(0.3).power_mw.max() == 0
    power_mw = simulation.run(4).power_mw
    assert (power_mw.max() > 0.5, power_mw[-500:].max()) == (True, 0)
    assert simulation.status()["policy"]["regions"][0]["state"] == "reached"
    trunk, chosen, sister = simulation.world.sample.flows()[:3]
    assert (chosen, sister, chosen < trunk < 1) == (pytest.approx(0.4, abs=0.06), 1, True)
    picture = simulation.analyzer.picture(Window(0, 0, 400, 200, 150))
    assert picture[75, 10].sum() > 3 * picture[10, 10].sum()


def test_an_exposure_that_the_network_does_not_know_gives_no_map_and_no_light():
    simulation = cortex(fps=500)
    simulation.set_regulation(THROMBOSIS, set_point=0.1, regions=[{"center_um": [20, 75], "radius_um": 5}])
    assert simulation.run(1.2).power_mw[-1] > 0
    simulation.change_settings(exposure_ms=0.7)
    assert simulation.run(0.5).power_mw[-50:].max() == 0
    assert "fit" in simulation.analyzer.about["trouble"]
    simulation.change_settings(exposure_ms=1.0)
    assert (simulation.run(0.3).power_mw[-1] > 0, np.isfinite(simulation.result.images["flow"]).all()) == (True, True)
