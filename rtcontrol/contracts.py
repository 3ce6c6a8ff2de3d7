"""Contract tests for analyzers and policies, as pytest base classes. See docs/plug-ins.md."""

import json
from typing import Any

import msgspec
import numpy as np

from rtcontrol.geometry.measurement import MeasureRequest, patches
from rtcontrol.interfaces import value_table
from rtcontrol.interfaces.messages import Frame, Result, Stamps
from rtcontrol.interfaces.protocols import AnalyzerMembers, analyse_fully, optional
from rtcontrol.interfaces.state import capture, restore
from rtcontrol.runtime.lockstep import Simulation
from rtcontrol.runtime.rig import Table, make_rig
from rtcontrol.transport.codec import encode


def _copy_state(source: object, fresh: Any) -> Any:
    return restore(msgspec.msgpack.decode(encode(capture(source))), fresh)


class AnalyzerContract:
    """Needs a fixture `tables`: the tables of a rig file with a simulated camera."""

    frames = 20  # enough frames for a result

    def _film(self, tables: Table) -> tuple[Any, Any, list[Frame]]:
        rig = make_rig(tables | {"camera": {"seed": 0} | tables["camera"]})
        world = rig.camera.kind.World(rig.camera.settings)
        period_s = 1 / world.sensor.fps
        stamps = [Stamps(n, round(1e9 * (n + 1) * period_s), period_s=period_s) for n in range(2 * self.frames)]
        return rig, world.sensor, [Frame(world.expose(each.exposed_ns / 1e9).copy(), each) for each in stamps]

    def test_results_match_the_declaration_and_pixels_are_unchanged(self, tables: Table) -> None:
        rig, sensor, frames = self._film(tables)
        analyzer, before = rig.analyzer.build(sensor), encode(frames)
        results = [result for frame in frames if (result := analyse_fully(analyzer, frame, rig.live))]
        members, outputs = optional(AnalyzerMembers, analyzer), optional(AnalyzerMembers, type(analyzer)).outputs
        assert results and all(0 < result.stale_after_s < 60 for result in results)
        assert encode(frames) == before, "the pixels were changed"
        json.dumps(msgspec.msgpack.decode(encode(members.about)), allow_nan=False)
        names, declared = {*results[-1].tables, *results[-1].images}, {each.name for each in outputs or ()}
        if value_table.NAME in names - declared:
            names = names - {value_table.NAME} | set(results[-1].tables[value_table.NAME].dtype.names or ())
        assert outputs is None or names <= declared, f"{names - declared} are not among its outputs"
        (field,) = patches(MeasureRequest(), sensor)
        assert not members.measures or any(np.isfinite(field.measure(results[-1], name)) for name in members.measures)

    def test_it_accepts_blank_frames_and_gaps(self, tables: Table) -> None:
        rig, sensor, frames = self._film(tables)
        analyzer = rig.analyzer.build(sensor)
        for frame in frames[: self.frames] + frames[self.frames + 3 :: 2]:
            result = analyse_fully(analyzer, Frame(np.zeros_like(frame.pixels), frame.stamps), rig.live)
            assert result is None or result.stamps.frame == frame.stamps.frame

    def test_a_restored_copy_continues_exactly(self, tables: Table) -> None:
        rig, sensor, frames = self._film(tables)
        first = rig.analyzer.build(sensor)
        for frame in frames[: self.frames]:
            analyse_fully(first, frame, rig.live)
        second = _copy_state(first, rig.analyzer.build(sensor))
        for frame in frames[self.frames :]:
            then, now = (encode(analyse_fully(each, frame, rig.live)) for each in (first, second))
            assert then == now, "it has state that `remembers` does not list"


class PolicyContract:
    """Needs a fixture `tables`, as for an analyzer, and a method `set_goal` that makes the policy request light."""

    frames = 30

    def set_goal(self, simulation: Simulation) -> None:
        raise NotImplementedError

    def _run(self, simulation: Simulation) -> float:
        """Returns the highest power on the sample."""
        power_mw = float(simulation.run(self.frames / simulation.sensor.fps).power_mw[2:].max())
        assert simulation.status()["policy"]["last_failure"] is None
        json.dumps(msgspec.msgpack.decode(encode(simulation.status())), allow_nan=False)
        return power_mw

    def test_there_is_light_only_while_there_is_a_goal(self, tables: Table) -> None:
        simulation = Simulation(**tables)
        assert self._run(simulation) == 0
        self.set_goal(simulation)
        assert self._run(simulation) > 0
        for slot in simulation.control.goal_models:
            simulation.send_goal(slot, None)
        assert self._run(simulation) == 0

    def test_it_accepts_an_empty_result(self, tables: Table) -> None:
        self.set_goal(simulation := Simulation(**tables))
        self._run(simulation)
        last = simulation.result
        assert last is not None
        images = {name: np.full(image.shape, np.nan) for name, image in last.images.items()}
        empty = Result(last.stamps, last.stale_after_s, {name: rows[:0] for name, rows in last.tables.items()}, images)
        simulation.controller.decide(empty, simulation.time_s)
        assert simulation.status()["policy"]["last_failure"] is None

    def test_a_restored_copy_continues_exactly(self, tables: Table) -> None:
        first, second = Simulation(**tables), Simulation(**tables)
        for each in first, second:
            self.set_goal(each)
        self._run(first)
        _copy_state(first.controller, second.controller)
        assert first.result is not None
        for controller in first.controller, second.controller:
            controller.decide(first.result, first.time_s)
            controller.table(first.time_s)
        then, now = (encode(each.controller.sent[-1].spots) for each in (first, second))
        assert then == now, "it has state that `remembers` does not list"
