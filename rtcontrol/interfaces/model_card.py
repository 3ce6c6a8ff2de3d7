"""The metadata of an rtcontrol model in an ONNX file."""

import json
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

from rtcontrol.interfaces.errors import InputError, check_format

METADATA_KEY = "rtcontrol"
FORMAT_VERSION = 2  # since 2, a file may hold further networks, each in base64 under the key "rtcontrol.NAME"
_NOT_A_MODEL = "is not an rtcontrol model. Make one with `rtcontrol train`."
Spec = TypeVar("Spec")


@dataclass(frozen=True)
class ModelCard:
    task: str
    spec: dict[str, Any]  # what the task's analyzer must know: classes, input scaling, valid range
    recipe: dict[str, Any]  # how to train it again, with the seed
    format_version: int = FORMAT_VERSION

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    def spec_as(self, kind: type[Spec], name: str) -> Spec:
        try:
            return kind(**self.spec)
        except TypeError:
            raise InputError(f"{name} {_NOT_A_MODEL}") from None

    @classmethod
    def from_metadata(cls, metadata: dict[str, str], name: str, task: str | None) -> "ModelCard":
        try:
            fields = json.loads(metadata[METADATA_KEY])
            check_format(name, "model", fields["format_version"], FORMAT_VERSION)
            card = cls(**fields)
        except (KeyError, TypeError, json.JSONDecodeError):
            raise InputError(f"{name} {_NOT_A_MODEL}") from None
        if task not in (None, card.task):
            raise InputError(f"{name} is a model for {card.task}, not for {task}.")
        return card
