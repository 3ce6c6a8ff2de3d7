"""Validate user input with pydantic, and give one short message that names the field and the cause."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictFloat, StrictInt, ValidationError, create_model

from rtcontrol.interfaces.errors import InputError

Model = TypeVar("Model", bound=BaseModel)

_MAX_SHOWN = 3
Word = Annotated[str, Field(max_length=1000)]
Parameter = StrictBool | Annotated[StrictInt, Field(ge=-(2**62), le=2**62)] | StrictFloat | Word | None


class Strict(BaseModel):
    """The base model for user input: no unknown keys, no NaN and no infinity."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


def with_examples(*bodies: dict[str, Any]) -> ConfigDict:
    """A `model_config` that shows these example requests in the OpenAPI description."""
    return ConfigDict(json_schema_extra={"examples": list(bodies)})


def describe(errors: Iterable[Mapping[str, Any]], prefix: str = "") -> str:
    lines = []
    for error in errors:
        field = prefix + "".join(f"[{part}]" if isinstance(part, int) else f".{part!s:.60}" for part in error["loc"])
        cause = "unknown key" if error["type"] == "extra_forbidden" else error["msg"].removeprefix("Value error, ")
        lines.append(f"{field.lstrip('.')}: {cause}" if field else cause)
    more = f" (and {len(lines) - _MAX_SHOWN} more)" if len(lines) > _MAX_SHOWN else ""
    return "; ".join(lines[:_MAX_SHOWN]) + more


def validated(model: type[Model], values: object, prefix: str = "") -> Model:
    """`prefix` is the name of `values` in error messages."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        message = describe(error.errors(), prefix)
        if any(each["type"] == "extra_forbidden" and len(each["loc"]) == 1 for each in error.errors()):
            keys = ", ".join(field.alias or name for name, field in model.model_fields.items())
            message += f". The keys are: {keys or 'none'}"
        raise InputError(message) from None


def as_given(request: Strict) -> dict[str, Any]:
    """The fields that the user gave, as plain values."""
    return request.model_dump(mode="json", by_alias=True, exclude_unset=True)


def parameters_of(function: Callable[..., Any], base: type[Strict] = Strict) -> type[Strict]:
    """A pydantic model of the function's arguments after the first, typed by annotation or else by default value."""
    fields = dict[str, Any]()
    _, *arguments = inspect.signature(function, eval_str=True).parameters.values()
    for each in (each for each in arguments if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)):
        required, kind = each.default is each.empty, type(each.default)
        guessed = int | float if required or kind is int else Any if each.default is None else kind
        annotation = guessed if each.annotation is each.empty else each.annotation
        fields[each.name] = annotation, ... if required else each.default
    return create_model("Parameters", __base__=base, **fields)
