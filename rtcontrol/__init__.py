"""Real-time microscope control."""

import os
import pkgutil
from typing import TYPE_CHECKING, Any

# ONNX Runtime reads this when it is first imported, and reports usage unless it is set.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from rtcontrol.analysis.particles.detector import Detector
    from rtcontrol.client import Client
    from rtcontrol.control.swarm import Swarm
    from rtcontrol.interfaces.errors import InputError, StateError
    from rtcontrol.pipeline.lockstep import Simulation
    from rtcontrol.pipeline.recordings.reader import Recording
    from rtcontrol.storage.videos.opening import open_video

__all__ = ["Client", "Detector", "InputError", "Recording", "Simulation", "StateError", "Swarm", "open_video"]

# Imported on first use, so that importing any one module of the package stays light.
_HOMES = {
    "Client": "client",
    "Recording": "pipeline.recordings.reader",
    "open_video": "storage.videos.opening",
    "Detector": "analysis.particles.detector",
    "InputError": "interfaces.errors",
    "Simulation": "pipeline.lockstep",
    "StateError": "interfaces.errors",
    "Swarm": "control.swarm",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rtcontrol' has no attribute {name!r}")
    return pkgutil.resolve_name(f"rtcontrol.{_HOMES[name]}:{name}")
