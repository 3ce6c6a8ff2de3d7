"""Real-time microscope control."""

import os
import pkgutil
from typing import TYPE_CHECKING, Any

# ONNX Runtime reads this when it is first imported, and reports usage unless it is set.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from rtcontrol.analyses.diffusion.python_api import diffusion
    from rtcontrol.analyses.molecules.python_api import localize
    from rtcontrol.analyses.particles.detector import Detector
    from rtcontrol.analyses.particles.python_api import export_tracks, track
    from rtcontrol.analyses.speckle.python_api import flow
    from rtcontrol.client import Client
    from rtcontrol.interfaces.errors import InputError, StateError
    from rtcontrol.policies.steer.swarm import Swarm
    from rtcontrol.recording.reader import Recording
    from rtcontrol.runtime.lockstep import Simulation
    from rtcontrol.storage.videos.opening import open_video

__all__ = [
    "Client",
    "Detector",
    "InputError",
    "Recording",
    "Simulation",
    "StateError",
    "Swarm",
    "diffusion",
    "export_tracks",
    "flow",
    "localize",
    "open_video",
    "track",
]
# Imported on first use, so that importing one module of the package stays fast.
_MODULES = {
    "Client": "client",
    "Recording": "recording.reader",
    "open_video": "storage.videos.opening",
    "track": "analyses.particles.python_api",
    "localize": "analyses.molecules.python_api",
    "flow": "analyses.speckle.python_api",
    "diffusion": "analyses.diffusion.python_api",
    "export_tracks": "analyses.particles.python_api",
    "Detector": "analyses.particles.detector",
    "InputError": "interfaces.errors",
    "Simulation": "runtime.lockstep",
    "StateError": "interfaces.errors",
    "Swarm": "policies.steer.swarm",
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'rtcontrol' has no attribute {name!r}")
    return pkgutil.resolve_name(f"rtcontrol.{_MODULES[name]}:{name}")
