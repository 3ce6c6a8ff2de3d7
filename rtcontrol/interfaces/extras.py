"""Import an optional library only when it is needed, and say how to get it."""

import importlib
from typing import Any

from rtcontrol.interfaces.errors import InputError


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {error.name or module}, which cannot be imported ({error}). "
            f'In the folder of rtcontrol, run: pip install ".[{extra}]"'
        ) from None
