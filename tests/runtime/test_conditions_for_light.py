"""Any requests, delayed and reordered, among stalls and restarts: light only under its conditions, and within the dose.

The control state, request handler and controller are the real ones. The links are lists, on a virtual clock.
"""

import math
from typing import NamedTuple

import numpy as np
from controller_bench import STALE_AFTER_S, Meter, inside, result_at
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from msgspec.structs import replace

from rtcontrol.interfaces import particle_table
from rtcontrol.interfaces.protocols import DEAD_MAN_S
from rtcontrol.laser.controller import TICK_S, Controller
from rtcontrol.laser.history import HISTORY_LENGTH
from rtcontrol.runtime.calibration.for_rig import calibration_for
from rtcontrol.runtime.control_state import ControlState
from rtcontrol.runtime.live.messages import LEASE_S, Request
from rtcontrol.runtime.live.request_handler import RequestHandler
from rtcontrol.runtime.rig import make_rig
from rtcontrol_drivers.simulated.world import sensor_for

KEPT_OUT = {"corners_um": [[10, 10], [14, 14]]}
BOXES = [{"corners_um": each} for each in ([[5, 5], [10, 10]], [[7.5, 7.5], [15, 15]], [[17, 5], [22, 10]])]
PARTICLE = np.full(1, 9, particle_table.columns(["ring"]))
PARTICLE["class"], PARTICLE["radius_um"] = "ring", 1
ALIGNING_MW = 0.1


def failing(swarm):
    raise ZeroDivisionError


def asking(action, body=None):
    return st.tuples(st.just(action), body if isinstance(body, st.SearchStrategy) else st.just(body))


def fields(**choices):
    return st.fixed_dictionaries({name: st.sampled_from(values) for name, values in choices.items()})


regulations = fields(
    regions=[[BOXES[0]], BOXES[:2], BOXES[::-1], [BOXES[0]] * 2, [BOXES[1]], []],
    max_dose_mj=[0.1, 0.06, 0.3],
    value=["level", "other"],
    set_point=[1.0, 2.0],
    mode=["hold", "reach"],
    response_s=[0.02],
)
for_light = st.one_of(
    asking("arm"), asking("arm", {"lease_s": 0.2}), asking("align", fields(seconds=[0.05, 5.0], raster_v=[0.0, 0.3]))
)
requests = st.one_of(
    for_light,
    asking("set_regulation", regulations),
    asking("disarm"),
    st.sampled_from(["reset", "renew", "new_sample", "set_regulation", "set_pattern", "set_rule"]).flatmap(asking),
    asking("change_settings", fields(power_mw=[0.0, 0.2, 1.0], particle_power_mw=[0.05, 0.4])),
    asking("set_pattern", {"spots_um": [[7, 7]], "spot_power_mw": 0.1}),
    asking("set_pattern", {"targets_um": [[3, 3]]}),
    asking("set_rule", fields(name=["vicsek", "failing"])),
    asking("set_velocities", {"velocities_um_s": {9: [-30.0, -30.0]}}),
)


class Heartbeat(NamedTuple):
    desired: object
    lease_until_s: float


class Service(RuleBasedStateMachine):
    @initialize(policy=st.sampled_from(["regulate", "regulate", "steer"]), keeps_out=st.booleans(), goal=regulations)
    def start(self, policy, keeps_out, goal):
        own = {"rules": {"failing": failing}} if policy == "steer" else {}
        laser = {"keep_out": [KEPT_OUT] * keeps_out, "alignment_power_mw": ALIGNING_MW}
        self.rig = make_rig({"camera": {"type": "simulated"}, "policy": {"type": policy} | own, "laser": laser})
        self.sensor, self.calibration = sensor_for(self.rig.camera.settings), calibration_for(self.rig)
        self.control, self.meter = ControlState(self.rig, self.calibration), Meter(self.rig, self.sensor)
        self.control.set_camera(self.sensor, {})
        self.handler, self.memory = RequestHandler(self.control, {}, lambda: None), np.zeros(HISTORY_LENGTH)
        self.now_s, self.on_the_way, self.lease, self.sample = 1.0, [], "", 0
        # What the user knows: when they sent the newest disarm that was answered, and the newest request that armed.
        self.disarm_sent_s = self.disarm_answered_s = self.light_sent_s = -math.inf
        self.allowed_s = -math.inf  # when the supervisor last had the laser armed
        self.ran_s = dict.fromkeys(("supervisor", "camera"), self.now_s)
        self.start_controller()
        self.ask(("set_regulation", goal) if policy == "regulate" else ("set_pattern", {"targets_um": [[3, 3]]}))
        self.ask(("arm", None))

    def start_controller(self):
        policy = self.rig.policy.build(self.sensor)
        self.controller = Controller(policy, self.sensor, self.rig.laser, self.calibration, memory=self.memory)
        self.heartbeat = self.desired = None
        self.result_s = -math.inf

    @rule(request=requests)
    def send(self, request):
        self.now_s += 1e-4
        action, body = request
        body = {"lease": self.lease} if action == "renew" else body
        self.on_the_way.append(Request(action, body, expires_s=self.now_s + 3, sent_after_s=self.now_s))

    @precondition(lambda self: self.on_the_way)
    @rule(which=st.integers(0, 9))
    def deliver(self, which):
        self.now_s += 1e-4
        request = self.on_the_way.pop(which % len(self.on_the_way))
        answer = self.handler.answer(request, self.now_s)
        if request.action == "disarm":
            assert answer.body["laser"] != "armed"
            self.disarm_sent_s, self.disarm_answered_s = max(self.disarm_sent_s, request.sent_after_s), self.now_s
        elif request.action == "reset":
            self.disarm_answered_s = self.now_s
        elif request.action in ("arm", "align") and answer.body:
            assert self.disarm_sent_s < request.sent_after_s
            assert self.now_s <= request.expires_s
            self.light_sent_s, self.lease = request.sent_after_s, answer.body.get("lease", self.lease)
        elif request.action in ("arm", "align") and request.sent_after_s > self.disarm_answered_s:
            assert "disarmed while" not in answer.bad_state

    @rule(request=requests)
    def ask(self, request):
        self.send(request)
        self.deliver(len(self.on_the_way) - 1)

    @rule(request=for_light)
    def overtake_with_a_disarm(self, request):
        self.send(request)
        self.ask(("disarm", None))

    @rule(goal=regulations)
    def carry_on(self, goal):
        """As a user would after any trouble, which also keeps most of the examples lit."""
        for request in (("reset", None), ("disarm", None), ("set_regulation", goal), ("arm", None)):
            self.ask(request)
        self.run(20, 0.0, frozenset())

    @rule(stage=st.sampled_from(["camera", "controller"]))
    def kill(self, stage):
        self.now_s += 1e-4
        self.control.arming.trip(f"the {stage} died", self.now_s)
        self.disarm_sent_s = self.disarm_answered_s = self.now_s
        if stage == "controller":
            self.now_s += 0.25
            self.start_controller()

    @rule()
    def sleep(self):
        self.now_s += 3.1

    @rule(
        ticks=st.integers(1, 30),
        level=st.sampled_from([0.0, 0.0, 1.5, math.nan]),
        stalled=st.frozensets(st.sampled_from(["supervisor", "camera", "results", "controller"]), max_size=2),
    )
    def run(self, ticks, level, stalled):
        for _ in range(ticks):
            self.now_s += TICK_S
            self.ran_s |= dict.fromkeys(self.ran_s.keys() - stalled, self.now_s)
            if "supervisor" not in stalled:
                self.heartbeat = Heartbeat(self.control.desired(self.now_s), min(self.ran_s.values()) + LEASE_S)
                self.allowed_s = self.now_s if self.control.arming.laser.state == "armed" else -math.inf
            if "controller" not in stalled and self.heartbeat:
                self.run_controller(None if stalled & {"camera", "results"} else result_at(self.now_s, level))

    def run_controller(self, result):
        self.controller.lease_until_s, desired = self.heartbeat.lease_until_s, self.heartbeat.desired
        if not self.desired or any(a is not b for a, b in zip(*map(parts, (desired, self.desired)), strict=True)):
            self.controller.apply(desired)
        if desired.goal.sample != self.sample:
            self.meter.advance(self.now_s)
            self.sample, self.meter.fallen = desired.goal.sample, [np.zeros((0, 3))]
        self.desired = desired
        if result:
            self.controller.decide(replace(result, tables={particle_table.NAME: PARTICLE}), self.now_s)
            self.result_s = self.now_s
        self.meter.write(self.controller.table(self.now_s), self.now_s)
        self.check_the_light(self.meter.foci, self.controller.status())

    def check_the_light(self, foci, status):
        desired, now_s, power_mw = self.desired, self.now_s, foci[:, 2].sum()
        assert (status["beam"]["dark_because"] is None) == bool(len(foci))
        if not len(foci):
            assert not any(each["power_mw"] for each in [status["beam"], *status["policy"].get("regions", ())])
            return
        assert now_s - min(self.allowed_s, *self.ran_s.values()) < LEASE_S + 1e-9
        if desired.alignment:
            assert (now_s < desired.alignment.until_s, power_mw < 1.02 * ALIGNING_MW) == (True, True)
            return
        assert now_s - self.result_s < STALE_AFTER_S + 1e-9
        assert math.isclose(status["beam"]["power_mw"], power_mw, rel_tol=0.03, abs_tol=1e-3)
        assert power_mw < 1.02 * desired.live.power_mw
        assert self.controller.sent[-1].spots.power_mw.max() < 1.001 * desired.live.particle_power_mw
        assert not (self.rig.laser.keep_out and inside(foci, KEPT_OUT).any())
        if regulation := desired.goal.regulation:
            for region in regulation["regions"] or [{"corners_um": [[0, 0], self.sensor.field_um]}]:
                if lit_mw := foci[inside(foci, region), 2].sum():
                    assert self.meter.dose_mj(region) + DEAD_MAN_S * lit_mw < 1.02 * regulation["max_dose_mj"]

    @invariant()
    def the_laser_is_armed_only_by_a_request_that_was_sent_after_the_last_disarm(self):
        assert self.control.arming.laser.state != "armed" or self.light_sent_s > self.disarm_sent_s


def parts(desired):
    return desired.laser, desired.goal, desired.live, desired.alignment


TestService = Service.TestCase
# Shrinking a failure would take many minutes.
TestService.settings = settings(
    phases=[Phase.generate], max_examples=60, stateful_step_count=40, suppress_health_check=[HealthCheck.too_slow]
)
