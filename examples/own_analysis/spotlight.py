"""A lab's own policy, with a goal of its own: put a spot on each of the largest blobs."""

from pydantic import Field

from rtcontrol import InputError
from rtcontrol.interfaces.goals import GoalRequest
from rtcontrol.interfaces.messages import Spots
from rtcontrol.interfaces.protocols import Strict


class Largest(GoalRequest):
    """Light the largest blobs."""

    count: int = Field(1, ge=1, le=10)
    power_mw: float = Field(gt=0, description="For each")

    def check(self, rig):
        if self.count * self.power_mw > rig.live.power_mw:
            raise InputError(f"power_mw: the settings allow {rig.live.power_mw:g} mW in all")


class Spotlight:
    Settings = Strict
    needs, goals = ("blobs",), (Largest,)

    def __init__(self, settings, sensor):
        self.goal, self.lit = None, 0

    def aim(self, goal):
        self.goal = None if goal.own is None else Largest(**goal.own)

    def step(self, result, now_s, sent, live):
        blobs = result.tables["blobs"]
        largest = blobs[blobs["area_um2"].argsort()[::-1][: self.goal.count if self.goal else 0]]
        self.lit = len(largest)
        return Spots.at(largest["position_um"], self.goal.power_mw if self.goal else 0.0)

    def status(self):
        return {"lit": self.lit}
