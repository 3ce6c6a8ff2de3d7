"""Find a model's file, without loading ONNX Runtime."""

from importlib import resources
from pathlib import Path

from rtcontrol.interfaces.errors import InputError


def model_path(name: str) -> Path:
    """The path of a shipped model's name, or of a file."""
    folder = Path(str(resources.files("rtcontrol_models") / "pretrained"))
    shipped = {path.stem: path for path in folder.glob("*.onnx")}
    path = shipped.get(name, Path(name))
    if not path.is_file():
        raise InputError(f"There is no model file {name}. The shipped models are {', '.join(sorted(shipped))}.")
    return path
