"""The state that the user has requested. The supervisor keeps it, so a restarted stage can fetch it."""

import msgspec

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.messages import Goal, LiveSettings
from rtcontrol.interfaces.status import LaserState


class Alignment(msgspec.Struct, frozen=True):
    volts: Array  # (n, 2)
    power_mw: float  # total
    until_s: float


class DesiredState(msgspec.Struct, frozen=True):
    laser: LaserState
    goal: Goal
    live: LiveSettings
    alignment: Alignment | None = None
