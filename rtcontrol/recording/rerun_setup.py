"""Build the rig for a rerun: the recorded rig with the user's changes."""

from pathlib import Path

from msgspec.structs import replace

from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.messages import Goal
from rtcontrol.interfaces.rig_paths import name_or_path
from rtcontrol.interfaces.validation import validated
from rtcontrol.laser.desired_state import DesiredState
from rtcontrol.laser.settings import Settings
from rtcontrol.recording.provenance import model_hash
from rtcontrol.recording.rerun import Rerun
from rtcontrol.runtime.calibration.for_rig import stored_calibration
from rtcontrol.runtime.control_state import ControlState
from rtcontrol.runtime.rig import Table, make_rig
from rtcontrol.storage.recording.folder import RecordingFolder
from rtcontrol.storage.recording.layout import RIG
from rtcontrol.storage.toml import read_toml


def prepare_rerun(
    recording: RecordingFolder, rig_file: Path | None, analyzer: Table, live: Table, rule: Table | None
) -> tuple[Rerun, list[str]]:
    """Returns the rerun and remarks for the user. Never loads a camera or a deflector."""
    recorded = read_toml(recording.path / RIG)
    source = read_toml(rig_file) if rig_file else recorded
    tables = {role: dict(source.get(role, {})) for role in ("analyzer", "policy")}
    own_code = [each.get("type", "") for each in tables.values()] + list(tables["policy"].get("rules", {}).values())
    if rig_file is None and (named := [name for name in own_code if ":" in name]):
        raise InputError(
            f"{recording.path} was made with a lab's own code ({', '.join(named)}). A recording is never trusted to "
            f"run code by itself. If you trust it, add --rig {recording.path / RIG}"
        )
    tables["analyzer"] |= {key: name_or_path(value) for key, value in analyzer.items()}
    laser = recorded["laser"]
    if "calibration" in laser:
        laser["calibration"] = recording.path.absolute() / laser["calibration"]
    camera = {"type": "replay", "path": recording.path.absolute()}
    rig = make_rig(tables | {"camera": camera, "laser": laser}, rig_file.parent if rig_file else recording.path)
    control, calibration = ControlState(rig, None), stored_calibration(rig)
    control.set_camera(recording.sensor, {})
    validated(Settings, live)

    def change(desired: DesiredState) -> DesiredState:
        goal = desired.goal if rule is None else Goal({"rule": rule}, sample=desired.goal.sample)
        if goal.rule:
            control.set_goal("rule", goal.rule, 0.0)  # refuses what this policy cannot run
        return replace(desired, goal=goal, live=replace(desired.live, **live, own=rig.live.own | desired.live.own))

    remarks = []
    model = getattr(rig.analyzer.settings, "model", None)
    if isinstance(model, str) and model_hash(model) != recording.manifest["model_sha256"]:
        remarks.append(f"The model {model} is not the one that was recorded.")
    if not recording.is_whole:
        remarks.append("Not every frame was stored, so the controller was given the recorded detections.")
    return Rerun(recording, rig, calibration, change), remarks
