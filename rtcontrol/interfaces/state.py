"""Save a stage's state as plain values, so that a recording that began mid-run can be rerun exactly.

An object lists the attributes to save in `remembers`. They may hold arrays, random generators, containers, plain values
and other such objects. Anything else keeps its initial value.
"""

import json
from collections import deque
from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from rtcontrol.interfaces.declarations import StoredState
from rtcontrol.interfaces.messages import Command, Spots

Saved = list[Any]  # a tag, then its contents
_MESSAGES: dict[str, Any] = {"Command": Command, "Spots": Spots}


@runtime_checkable
class Stateful(Protocol):
    @property
    def remembers(self) -> StoredState | Sequence[str]: ...


def _declared(value: object) -> StoredState:
    names = value.remembers if isinstance(value, Stateful) else ()
    return names if isinstance(names, StoredState) else StoredState(1, **{name: name for name in names})


def capture(value: Any) -> Saved:
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufcU":
        return ["array", value.dtype.str, value.shape, value.tobytes()]
    if isinstance(value, np.bool_ | np.integer | np.floating | np.str_):
        return ["value", value.item()]
    if value is None or type(value) in (bool, float, str) or (type(value) is int and abs(value) < 2**63):
        return ["value", value]
    if isinstance(value, np.random.Generator):
        return ["generator", json.dumps(value.bit_generator.state, default=np.ndarray.tolist)]
    if isinstance(value, Command | Spots):
        return [type(value).__name__, [capture(getattr(value, name)) for name in value.__struct_fields__]]
    if type(value) is dict:
        return ["dict", [(capture(key), capture(each)) for key, each in value.items()]]
    if type(value) in (list, tuple, set, deque):
        return [type(value).__name__, [capture(each) for each in value], getattr(value, "maxlen", None)]
    state = _declared(value)
    saved = {name: capture(getattr(value, each)) for name, each in state.attributes.items() if hasattr(value, each)}
    return ["object", saved, state.version]


def restore(saved: Saved, fresh: Any = None, skipped: set[str] | None = None) -> Any:
    """Restore objects in place, so that shared references stay valid. Incompatible state is named in `skipped`."""
    match saved:
        case ["array", dtype, shape, data]:
            return np.frombuffer(data, dtype).reshape(shape).copy()
        case ["value", value]:
            return value
        case ["generator", state]:
            generator = fresh if isinstance(fresh, np.random.Generator) else np.random.default_rng(0)
            generator.bit_generator.state = json.loads(state)
            return generator
        case ["dict", pairs]:
            return {restore(key): restore(each) for key, each in pairs}
        case ["deque", items, longest]:
            return deque(map(restore, items), longest)
        case [("list" | "tuple" | "set") as kind, items, _]:
            return {"list": list, "tuple": tuple, "set": set}[kind](map(restore, items))
        case ["object", values, *version]:  # release 0.2 stored no version
            if fresh is not None:
                _restore_attributes(fresh, values, version[0] if version else 1, set() if skipped is None else skipped)
            return fresh
    return _MESSAGES[saved[0]](*map(restore, saved[1]))


def _restore_attributes(fresh: object, values: dict[str, Saved], version: int, skipped: set[str]) -> None:
    state = _declared(fresh)
    if version != state.version:
        skipped.add(type(fresh).__name__)
        return
    attributes = {**state.formerly, **state.attributes}
    for name, saved in values.items():
        name = name if name in attributes else name.removeprefix("_")  # release 0.2 stored private names
        if name not in attributes:
            skipped.add(f"{type(fresh).__name__}.{name}")
        elif (each := attributes[name]) and (value := restore(saved, getattr(fresh, each, None), skipped)) is not None:
            setattr(fresh, each, value)
