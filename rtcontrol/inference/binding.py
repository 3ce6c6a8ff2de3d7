"""Run a network on device buffers with fixed addresses, as a CUDA graph requires."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import onnxruntime as ort

from rtcontrol.interfaces.arrays import Array


class BoundRun:
    """Runs one input shape. Each call copies the input and the output, and allocates no device memory."""

    def __init__(self, session: Any, example: Array, output_shape: tuple[int, ...], device: str) -> None:
        self._session, self._binding = session, session.io_binding()
        self._input = ort.OrtValue.ortvalue_from_numpy(np.array(example), device, 0)
        self._output = ort.OrtValue.ortvalue_from_shape_and_type(output_shape, np.float32, device, 0)
        self._binding.bind_ortvalue_input(session.get_inputs()[0].name, self._input)
        self._binding.bind_ortvalue_output(session.get_outputs()[0].name, self._output)
        # The buffers serve one call at a time, and a captured graph belongs to the thread that captured it.
        self._thread = ThreadPoolExecutor(1)
        for _ in range(3):  # the first runs allocate, choose kernels and capture
            self(example)

    def __call__(self, tensor: Array) -> Array:
        return self._thread.submit(self._run, np.ascontiguousarray(tensor)).result()

    def _run(self, tensor: Array) -> Array:
        self._input.update_inplace(tensor)
        self._session.run_with_iobinding(self._binding)
        return np.array(self._output.numpy())
