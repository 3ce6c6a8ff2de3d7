"""Run any ONNX file that has one input."""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from rtcontrol.inference.session import _FAILURES, Provider
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError

_FATAL_ONLY = 4
_NUMPY_NAMES = {"float": "float32", "double": "float64"}


class Network:
    """An ONNX file with one input. `input_shape` has None for each dynamic axis. `provider` is the device in use."""

    def __init__(self, path: Path, provider: Provider = "auto", threads: int = 1) -> None:
        self.path = path
        ort.set_default_logger_severity(_FATAL_ONLY)
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if provider == "cuda":
            raise InputError(f"{path} runs only on the CPU. Use the provider `auto` or `cpu`.")
        try:
            self._session = ort.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors have no other common base
            raise InputError(
                f"{path} is not an ONNX model that ONNX Runtime {ort.__version__} can read. ({error})"
            ) from None
        inputs, outputs = self._session.get_inputs(), self._session.get_outputs()
        if len(inputs) != 1:
            raise InputError(f"{path} has {len(inputs)} inputs ({_listed(inputs)}). It must have exactly one.")
        self.provider: str = self._session.get_providers()[0]
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        self.input_shape = tuple(size if isinstance(size, int) else None for size in inputs[0].shape)
        self.signature = f"Its input is {_listed(inputs)}, and its outputs are {_listed(outputs)}."
        element = inputs[0].type.removeprefix("tensor(").removesuffix(")")
        try:
            self.input_dtype: np.dtype[Any] = np.dtype(_NUMPY_NAMES.get(element, element))
        except TypeError:
            raise InputError(f"{path} has an input of type {inputs[0].type}, which is not supported.") from None
        self._input_name = inputs[0].name

    def run(self, tensor: Array) -> Array:
        """The first output. Thread-safe."""
        return self.run_all(tensor)[0]

    def run_all(self, tensor: Array) -> list[Array]:
        """All outputs. Thread-safe."""
        try:
            outputs: list[Array] = self._session.run(None, {self._input_name: tensor})
        except _FAILURES as error:
            raise InputError(
                f"{self.path} cannot run on an input of shape {list(tensor.shape)}. {self.signature} ({error})"
            ) from None
        return outputs


def _listed(values: list[Any]) -> str:
    return ", ".join(f"{each.name} [{', '.join(str(size or '?') for size in each.shape)}]" for each in values)
