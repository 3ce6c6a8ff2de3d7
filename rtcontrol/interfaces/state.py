"""What a stage has learnt so far, as plain values, so that a recording made mid-run can be run again exactly.

An object takes part by listing its attributes in `remembers`. They may hold arrays, generators, containers, plain
values and other such objects. Anything else is left as the fresh object has it.
"""

import json
from collections import deque
from typing import Any

import numpy as np

from rtcontrol.interfaces.messages import Command, Spots

Kept = list[Any]  # a tag, then its contents

_MESSAGES: dict[str, Any] = {"Command": Command, "Spots": Spots}


def capture(value: Any) -> Kept:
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
    names = [name for name in getattr(value, "remembers", ()) if hasattr(value, name)]
    return ["object", {name: capture(getattr(value, name)) for name in names}]


def restore(kept: Kept, fresh: Any = None) -> Any:
    """The value again. Objects are changed in place, so whatever shares them still does."""
    match kept:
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
        case ["object", attributes]:
            for name in attributes.keys() & getattr(fresh, "remembers", ()):
                if (value := restore(attributes[name], getattr(fresh, name, None))) is not None:
                    setattr(fresh, name, value)
            return fresh
    return _MESSAGES[kept[0]](*map(restore, kept[1]))
