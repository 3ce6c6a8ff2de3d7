"""Run any ONNX file that has one input."""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from rtcontrol.inference.live import Choice, open_once
from rtcontrol.inference.providers import Provider, cpu_session, last_clause
from rtcontrol.inference.selection import Selector
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError

_NUMPY_NAMES = {"float": "float32", "double": "float64"}


class Network:
    """An ONNX file with one input. `input_shape` has None for each dynamic axis.

    Where there is a GPU, the first run with each shape is slower, because it checks and times the providers.
    """

    def __init__(self, path: Path, provider: Provider = "auto", threads: int = 1) -> None:
        self.path = path
        try:
            session = open_once((path, threads), lambda: cpu_session(path, threads))
        except Exception as error:  # ONNX Runtime's errors have no other common base
            cause = f"is not an ONNX model that ONNX Runtime {ort.__version__} can read ({last_clause(error)})"
            raise InputError(f"{path} {cause}.") from None
        inputs, outputs = session.get_inputs(), session.get_outputs()
        if len(inputs) != 1:
            raise InputError(f"{path} has {len(inputs)} inputs ({_listed(inputs)}). It must have exactly one.")
        self.metadata: dict[str, str] = session.get_modelmeta().custom_metadata_map
        self.input_shape = tuple(size if isinstance(size, int) else None for size in inputs[0].shape)
        self.signature = f"Its input is {_listed(inputs)}, and its outputs are {_listed(outputs)}."
        element = inputs[0].type.removeprefix("tensor(").removesuffix(")")
        try:
            self.input_dtype: np.dtype[Any] = np.dtype(_NUMPY_NAMES.get(element, element))
        except TypeError:
            raise InputError(f"{path} has an input of type {inputs[0].type}, which is not supported.") from None
        self._selector = open_once((path, threads, provider), lambda: Selector(path, session, provider, threads))

    @property
    def choice(self) -> Choice:
        """The provider in use, and why. With `auto` and a GPU, it is known only after the first run."""
        return self._selector.choice

    @property
    def provider(self) -> str:
        return self.choice.provider

    def run(self, tensor: Array) -> Array:
        """The first output. Thread-safe."""
        return self.run_all(tensor)[0]

    def run_all(self, tensor: Array) -> list[Array]:
        """All outputs. Thread-safe."""
        try:
            return self._selector(tensor)
        except InputError:
            raise
        except Exception as error:
            cause = f"cannot run on an input of shape {list(tensor.shape)} ({last_clause(error)})"
            raise InputError(f"{self.path} {cause}. {self.signature}") from None


def _listed(values: list[Any]) -> str:
    return ", ".join(f"{each.name} [{', '.join(str(size or '?') for size in each.shape)}]" for each in values)
