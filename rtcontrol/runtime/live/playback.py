"""Pause, resume or seek a replay."""

from typing import Any

from msgspec.structs import replace
from pydantic import Field, StrictBool, StrictInt

from rtcontrol.interfaces.errors import InputError, StateError
from rtcontrol.interfaces.messages import Playback
from rtcontrol.interfaces.validation import Strict


class ReplayRequest(Strict):
    paused: StrictBool | None = None
    frame: StrictInt | None = Field(None, ge=0, lt=2**62, description="Go there, counting the file's frames from 0")


def changed_playback(playback: Playback, request: ReplayRequest, progress: dict[str, Any] | None) -> Playback:
    """`progress` is the camera's report on its replay."""
    if progress is None:
        raise StateError("This rig's camera is not a replay.")
    if request.frame is not None:
        if progress["frames"] is None:
            raise StateError("This file does not say how long it is, so it cannot be sought in.")
        if request.frame >= progress["frames"]:
            raise InputError(f"frame: the last one is {progress['frames'] - 1}")
        playback = replace(playback, frame=request.frame, seeks=playback.seeks + 1)
    return playback if request.paused is None else replace(playback, paused=request.paused)
