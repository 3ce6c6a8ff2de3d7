"""All that the user has asked for. The supervisor owns it, so a restarted stage can fetch it."""

import msgspec

from rtcontrol.control.laser import LaserState
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.messages import Goal, LiveSettings


class Alignment(msgspec.Struct, frozen=True):
    volts: Array  # (n, 2)
    power_mw: float  # in all
    until_s: float


class Intent(msgspec.Struct, frozen=True):
    laser: LaserState
    goal: Goal
    live: LiveSettings
    alignment: Alignment | None = None
