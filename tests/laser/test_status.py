"""The status reports the light that was sent, and the true cause of darkness."""

import pytest
from controller_bench import Bench

from rtcontrol import StateError
from rtcontrol.runtime.control_state import ControlState
from rtcontrol.runtime.rig import make_rig

LEFT, RIGHT = {"corners_um": [[1, 1], [6, 6]]}, {"corners_um": [[20, 1], [25, 6]]}
HOLD = {"set_point": 1, "response_s": 0.05, "max_power_mw": 0.2}


def light(bench):
    return [(pytest.approx(each["power_mw"], abs=0.002), each["state"]) for each in bench.regions]


def test_a_region_reports_the_power_of_the_spots_inside_it(sensor):
    bench = Bench(sensor, keep_out=[LEFT, {"corners_um": [[20, 1], [22.5, 6]]}])
    bench.regulate(**HOLD, regions=[LEFT, RIGHT])
    bench.run(0.5)
    assert light(bench) == [(0, "kept out"), (bench.meter.foci[:, 2].sum(), "at its power limit")]
    assert bench.regions[1]["power_mw"] == pytest.approx(0.1)
    bench.regulate(**HOLD, regions=[LEFT])
    bench.run(0.1)
    assert (light(bench), bench.controller.dark_because) == (
        [(0, "kept out")],
        "every spot is kept out or off the field",
    )


@pytest.mark.parametrize(
    ("cause", "end"),
    [
        ("disarmed", lambda bench: bench.control.arming.disarm(bench.now_s)),
        ("fault", lambda bench: bench.control.arming.trip("the camera died", bench.now_s)),
        ("there is no fresh result", lambda bench: setattr(bench, "now_s", 1.0)),
        ("power_mw is 0", lambda bench: bench.control.settings.change({"power_mw": 0.0})),
        ("particle_power_mw is 0", lambda bench: bench.control.settings.change({"particle_power_mw": 0.0})),
    ],
)
def test_a_dark_region_reports_zero_power_and_the_cause(sensor, cause, end):
    bench = Bench(sensor)
    bench.regulate(**HOLD, regions=[LEFT])
    bench.run(0.5)
    end(bench)
    bench.apply()
    assert (light(bench), bench.controller.dark_because) == ([(0, cause)], cause)
    assert (bench.regions[0]["dose_mj"] > 0, bench.regions[0]["time_left_s"]) == (True, None)


def test_nothing_to_light_is_reported_only_if_no_spot_is_requested(small):
    simulation = small(policy={"rules": {"broken": lambda swarm: 1 / 0}})

    def cause():
        simulation.run(0.2)
        return simulation.status()["beam"]["dark_because"]

    assert cause() == "there is nothing to light"
    simulation.set_rule(name="broken")
    assert cause() == "the rule failed; see last_failure"
    simulation.set_pattern(targets_um=[[2, 2]])
    simulation.change_settings(power_mw=0.0)
    assert cause() == "power_mw is 0"
    simulation.change_settings(power_mw=1.0)
    assert cause() is None
    simulation.set_pattern()
    assert cause() == "there is nothing to light"


def test_a_rig_without_a_deflector_sends_no_light_and_says_so(small):
    simulation = small(deflector={"type": "none"})
    simulation.set_pattern(spots_um=[[3, 3]], spot_power_mw=0.1)
    assert simulation.run(0.1).power_mw.max() == 0
    beam = simulation.status()["beam"]
    assert (beam["spots"], beam["dark_because"]) == (0, "this rig has no deflector")
    with pytest.raises(StateError, match="no deflector"):
        ControlState(make_rig({"camera": {"type": "simulated"}, "deflector": {"type": "none"}}), None).arming.align(
            {}, 0
        )
