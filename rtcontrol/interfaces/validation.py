"""Turn pydantic's findings into one short message that names the field and the cause."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from rtcontrol.interfaces.errors import InputError

Model = TypeVar("Model", bound=BaseModel)

_MOST_SHOWN = 3


def describe(errors: Iterable[Mapping[str, Any]], prefix: str = "") -> str:
    lines = []
    for error in errors:
        field = prefix + "".join(f"[{part}]" if isinstance(part, int) else f".{part!s:.60}" for part in error["loc"])
        cause = "unknown key" if error["type"] == "extra_forbidden" else error["msg"].removeprefix("Value error, ")
        lines.append(f"{field.lstrip('.')}: {cause}" if field else cause)
    more = f" (and {len(lines) - _MOST_SHOWN} more)" if len(lines) > _MOST_SHOWN else ""
    return "; ".join(lines[:_MOST_SHOWN]) + more


def validated(model: type[Model], values: object, prefix: str = "") -> Model:
    """`prefix` is the name under which the user knows `values`."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        message = describe(error.errors(), prefix)
        if any(each["type"] == "extra_forbidden" and len(each["loc"]) == 1 for each in error.errors()):
            keys = ", ".join(field.alias or name for name, field in model.model_fields.items())
            message += f". The keys are: {keys or 'none'}"
        raise InputError(message) from None
