"""The metadata of an rtcontrol model in an ONNX file."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from rtcontrol.interfaces.errors import InputError, check_format

METADATA_KEY = "rtcontrol"
FORMAT_VERSION = 2  # since 2, a file may hold further networks, each in base64 under the key "rtcontrol.NAME"


@dataclass(frozen=True)
class ModelCard:
    task: str
    spec: dict[str, Any]  # what the task's analyzer must know: classes, input scaling, valid range
    recipe: dict[str, Any]  # how to train it again, with the seed
    format_version: int = FORMAT_VERSION

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_metadata(cls, metadata: dict[str, str], name: str, task: str | None) -> "ModelCard":
        try:
            fields = json.loads(metadata[METADATA_KEY])
            check_format(name, "model", fields["format_version"], FORMAT_VERSION)
            card = cls(**fields)
        except (KeyError, TypeError, json.JSONDecodeError):
            raise InputError(f"{name} is not an rtcontrol model. Make one with `rtcontrol train`.") from None
        if task not in (None, card.task):
            raise InputError(f"{name} is a model for {card.task}, not for {task}.")
        return card
