"""Rerun an analyzer and a controller on a recording's inputs, and yield the old and new outputs."""

import itertools
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.lib.recfunctions import repack_fields

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.messages import Command, Frame, Pushes, Result, Scanning, Spots
from rtcontrol.interfaces.protocols import Analyzer, AnalyzerMembers, Hurrying, analyse_fully, optional
from rtcontrol.interfaces.state import restore
from rtcontrol.laser.calibration import Calibration
from rtcontrol.laser.controller import Controller
from rtcontrol.laser.desired_state import DesiredState
from rtcontrol.recording.events import desired_states
from rtcontrol.runtime.rig import Rig
from rtcontrol.storage.recording.folder import RecordingFolder


class Detected(NamedTuple):
    frame: int
    then: Result | None
    now: Result | None


class Commanded(NamedTuple):
    frame: int  # the controller's newest frame
    then: Spots
    now: Spots


class _Analysis(NamedTuple):
    frame: int
    result: Result | None  # for the controller
    detected: Detected | None  # if the frame was analysed again


class Rerun:
    """`change` may alter each desired state. The policy always gets the commands that were really sent.

    Where the recording lacks an input of a stage, as after a kill, that stage is left out until its next saved state.
    """

    def __init__(
        self,
        recording: RecordingFolder,
        rig: Rig,
        calibration: Calibration | None,
        change: Callable[[DesiredState], DesiredState],
    ) -> None:
        self._recording, self._rig, self._calibration = recording, rig, calibration
        found = desired_states(recording.events)
        self._revisions, self._desired_states = list(found), [change(desired) for desired in found.values()]
        self._analyzer: Analyzer = rig.analyzer.build(recording.sensor)
        self.follows = bool(optional(AnalyzerMembers, self._analyzer).about.get("follows"))
        self._frames_left_out = self._steps_left_out = 0
        self._not_restored: set[str] = set()
        self._frames_of = {name: np.ascontiguousarray(rows["frame"]) for name, rows in recording.results.items()}
        self._steps_of_spots = np.ascontiguousarray(recording.spots["step"])

    def __iter__(self) -> Iterator[Detected | Commanded]:
        analyses, newest = self._analyses(), self._recording.first
        waiting = next(analyses, None)
        controller: Controller | None = None
        sent: deque[Command] = deque()
        for number, step in enumerate(self._recording.steps if self._desired_states else ()):
            result = None
            if step["frame"] >= 0:
                newest, is_recorded = int(step["frame"]), False
                while waiting and waiting.frame <= newest:
                    yield from [waiting.detected] if waiting.detected else []
                    result, is_recorded = waiting.result, waiting.frame == newest
                    waiting = next(analyses, None)
                if (kept := self._recording.state("controller", newest)) is not None:
                    controller, revision = self._controller(), step["revision"]
                    controller.apply(self._desired(revision))
                    sent = restore(kept, controller, self._not_restored).sent
                if not is_recorded:
                    controller = None
            if controller is None:
                self._steps_left_out += 1
                continue
            if step["revision"] != revision:
                controller.apply(self._desired(revision := step["revision"]))
            if step["tripped"]:
                controller.trip("it was tripped")
            controller.lease_until_s, controller.sent = float(step["lease_until_s"]), sent.copy()
            if result is not None:
                controller.decide(result, float(step["decided_s"]))
            controller.table(float(step["time_s"]))
            if not np.isnan(step["shines_s"]):
                sent.append(Command(float(step["shines_s"]), self._spots(number)))
            yield Commanded(newest - self._recording.first, sent[-1].spots, controller.sent[-1].spots)
        yield from (each.detected for each in itertools.chain([waiting], analyses) if each and each.detected)

    def remarks(self) -> list[str]:
        """Describes what could not be compared. Call it after the run."""
        remarks = []
        if self._frames_left_out + self._steps_left_out:
            remarks.append(
                f"{self._frames_left_out} frames and {self._steps_left_out} steps could not be compared, because the "
                "recording lacks their inputs. This happens after a stage was killed."
            )
        if names := ", ".join(sorted(self._not_restored)):
            remarks.append(f"The saved state of {names} does not fit this code, so it was not restored.")
        return remarks

    def _controller(self) -> Controller:
        sensor, scanning = self._recording.sensor, msgspec.convert(self._recording.manifest["scanning"], Scanning)
        return Controller(self._rig.policy.build(sensor), sensor, self._rig.laser, self._calibration, scanning)

    def _desired(self, revision: int) -> DesiredState:
        return self._desired_states[max(0, bisect_right(self._revisions, revision) - 1)]

    def _spots(self, step: int) -> Spots:
        rows = self._recording.spots[_rows_with(step, self._steps_of_spots)]
        return Spots(*(np.array(rows[name]) for name in ("position_um", "power_mw", "owner", "aim")))

    def _analyses(self) -> Iterator[_Analysis]:
        recording = self._recording
        stored: Iterator[tuple[int, Array]] = zip(recording.stored["frame"].tolist(), recording.pixels(), strict=True)
        numbers, pushed = (np.ascontiguousarray(table["frame"]) for table in (recording.frames, recording.pushes))
        # Tracking needs every frame. If any is missing, the controller gets the recorded tracks.
        whole = recording.is_whole
        if self._analyzer.takes_every_frame and not whole:
            stored = iter(())
        at, pixels, in_sync, used = -1, None, True, False
        for row in recording.analyses if self._desired_states else ():
            frame = int(row["frame"])
            listed = min(int(np.searchsorted(numbers, frame)), len(numbers) - 1)
            if listed < 0 or numbers[listed] != frame:  # the camera's last page was lost
                in_sync, self._frames_left_out = not whole, self._frames_left_out + 1
                continue
            stamps = recording.stamps(listed)
            stale_after_s = float(row["stale_after_s"])
            then = None if np.isnan(stale_after_s) else Result(stamps, stale_after_s, *self._results(frame))
            if (kept := recording.state("analyzer", frame)) is not None:
                fresh = self._rig.analyzer.build(recording.sensor) if used else self._analyzer
                self._analyzer, in_sync = restore(kept, fresh, self._not_restored), True
            while at < frame:
                at, pixels = next(stored, (2**62, None))
            if at != frame or pixels is None:
                yield _Analysis(frame, then, None)
                continue
            if in_sync:
                desired, lit = self._desired(row["revision"]), recording.pushes[_rows_with(frame, pushed)]
                pushes, armed = Pushes(np.array(lit["id"]), np.array(lit["aimed_mw"])), desired.laser == "armed"
                now = analyse_fully(self._analyzer, Frame(pixels, stamps, armed, pushes), desired.live)
                # An analyzer that reads in place drops its result if the frame was overwritten during a stall.
                used, in_sync = True, then is not None or now is None or not isinstance(self._analyzer, Hurrying)
            if in_sync:
                yield _Analysis(frame, now if whole else then, Detected(frame - recording.first, then, now))
            else:
                self._frames_left_out += 1
                yield _Analysis(frame, then, None)

    def _results(self, frame: int) -> tuple[dict[str, Array], dict[str, Any]]:
        tables, images = {}, {}
        for name, frames in self._frames_of.items():
            rows = self._recording.results[name][_rows_with(frame, frames)]
            columns = list(rows.dtype.names or ())[1:]
            if columns != ["image"]:
                tables[name] = repack_fields(rows[columns]).copy()
            elif len(rows):
                images[name] = np.array(rows["image"][0])
        return tables, images


def _rows_with(value: int, sorted_column: Array) -> slice:
    return slice(*sorted_column.searchsorted([value, value + 1]))
