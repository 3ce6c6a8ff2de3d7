"""What the GPU providers have in common, and how a session is opened."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Protocol

import onnxruntime as ort

from rtcontrol.interfaces.arrays import Array

Provider = Literal["auto", "cpu", "cuda", "webgpu"]
Options = Mapping[str, str]
CPU = "CPUExecutionProvider"
_FATAL_ONLY = 4

# ONNX Runtime logs to stderr what it also raises.
ort.set_default_logger_severity(_FATAL_ONLY)


class GpuError(Exception):
    """A GPU provider cannot be used. The message gives the cause, as the end of a sentence."""


class NoGpuError(GpuError):
    """There is nothing to repair: the machine has no such GPU, or the provider was not installed."""


class Gpu(Protocol):
    """A provider and its device. The constructor raises `GpuError`."""

    name: str  # ONNX Runtime's name of the provider
    label: str
    device: str
    is_software: bool
    options: tuple[Options, ...]  # each is tried if the one before it gives wrong numbers
    capture_options: Options  # to record all kernel launches once, and replay them

    def session(self, graph: Path, settings: Any, options: Options) -> Any:
        """A session with these `SessionOptions` and provider options."""

    def buffer(self, session: Any, like: Array) -> Any:
        """An `OrtValue` in the device's memory, with this array's shape and type."""

    def cause(self, message: str) -> str:
        """Why ONNX Runtime failed with this message."""


def session_settings(threads: int) -> Any:
    settings = ort.SessionOptions()
    settings.intra_op_num_threads = threads
    # A busy-waiting thread takes a core from the other stages.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    return settings


def cpu_session(graph: Path | bytes, threads: int) -> Any:
    return ort.InferenceSession(graph, session_settings(threads), [CPU], enable_fallback=0)


def last_clause(error: Exception) -> str:
    """ONNX Runtime's message on one line, without the error codes and source locations that precede it."""
    text = " ".join(str(error).split())
    for marker in ("Status Message: ", " was false. ", " : "):
        text = text.rpartition(marker)[2]
    return text.rstrip(".") or type(error).__name__
