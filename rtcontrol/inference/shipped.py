"""Find a shipped model or recipe, without loading ONNX Runtime."""

from importlib import resources
from pathlib import Path

from rtcontrol.interfaces.errors import InputError


def model_path(name: str) -> Path:
    return shipped_or_file(name, "model", "pretrained/*.onnx")


def shipped_or_file(name: str, kind: str, pattern: str) -> Path:
    """The shipped file with this name among those that match `pattern`, or else `name` as a path."""
    shipped = {path.stem: path for path in Path(str(resources.files("rtcontrol_models"))).glob(pattern)}
    if not (path := shipped.get(name, Path(name))).is_file():
        raise InputError(f"There is no {kind} file {name}. The shipped {kind}s are {', '.join(sorted(shipped))}.")
    return path
