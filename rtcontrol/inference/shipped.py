"""Find a shipped model or recipe, without loading ONNX Runtime."""

from importlib import resources
from pathlib import Path

from rtcontrol.interfaces.errors import InputError

_MODELS = "pretrained/*.onnx"


def model_path(name: str) -> Path:
    return shipped_or_file(name, "model", _MODELS)


def shipped_models() -> list[str]:
    return sorted(_shipped(_MODELS))


def shipped_or_file(name: str, kind: str, pattern: str) -> Path:
    """The shipped file with this name among those that match `pattern`, or else `name` as a path."""
    shipped = _shipped(pattern)
    if not (path := shipped.get(name, Path(name))).is_file():
        raise InputError(f"There is no {kind} file {name}. The shipped {kind}s are {', '.join(sorted(shipped))}.")
    return path


def _shipped(pattern: str) -> dict[str, Path]:
    return {path.stem: path for path in Path(str(resources.files("rtcontrol_models"))).glob(pattern)}
