"""The CUDA provider, and the reasons why it may fail."""

import contextlib
import ctypes
import io
import re
import sys
from pathlib import Path
from typing import Any

import onnxruntime as ort

from rtcontrol.inference.providers import NoGpuError, Options
from rtcontrol.interfaces.arrays import Array

_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
# For each major version of CUDA: the oldest driver, the lowest compute capability, and its architecture.
_NEEDS = {12: (525, (5, 0), "Maxwell"), 13: (580, (7, 5), "Turing")}
_CAPABILITY_ATTRIBUTES = (75, 76)  # major and minor, in `CUdevice_attribute`
_INSTEAD = "or install the `webgpu` extra"


class Cuda:
    name, label, device, is_software = "CUDAExecutionProvider", "CUDA", "NVIDIA GPU", False
    # TF32 keeps only three digits. Timing every convolution algorithm would stall the live loop at a new shape.
    options: tuple[Options, ...] = ({"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"},)
    capture_options: Options = {"enable_cuda_graph": "1", "cudnn_conv_algo_search": "EXHAUSTIVE"}

    def __init__(self) -> None:
        if self.name not in ort.get_available_providers():
            raise NoGpuError("this build of ONNX Runtime has no CUDA")
        self._major = int(ort.cuda_version.partition(".")[0])
        self._least_driver, self._least_capability, architecture = _NEEDS.get(self._major, _NEEDS[max(_NEEDS)])
        self._needs = f"CUDA {self._major} needs driver {self._least_driver} and a {architecture} card, or newer"
        try:
            self._driver = ctypes.CDLL(_DRIVER)
        except OSError:
            raise NoGpuError(f"there is no NVIDIA driver ({self._needs})") from None
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            ort.preload_dlls()
        self._missing = list(dict.fromkeys(re.findall(r"Failed to load (\S+):", printed.getvalue())))

    def session(self, graph: Path, settings: Any, options: Options) -> Any:
        return ort.InferenceSession(graph, settings, [(self.name, dict(options))], enable_fallback=0)

    def buffer(self, session: Any, like: Array) -> Any:
        return ort.OrtValue.ortvalue_from_shape_and_type(like.shape, like.dtype.type, "cuda", 0)

    def cause(self, message: str) -> str:
        """The driver and the card are checked first, because installing libraries would not help them."""
        driver, (version, card, major, minor) = self._driver, (ctypes.pointer(ctypes.c_int()) for _ in range(4))
        if code := driver.cuInit(0) or driver.cuDeviceGet(card, 0):
            name = ctypes.pointer(ctypes.c_char_p())
            driver.cuGetErrorName(code, name)
            return f"the NVIDIA driver finds no working GPU ({name[0].decode() if name[0] else code})"
        driver.cuDeviceGetName(model := ctypes.create_string_buffer(256), len(model), card[0])
        for value, attribute in zip((major, minor), _CAPABILITY_ATTRIBUTES, strict=True):
            driver.cuDeviceGetAttribute(value, attribute, card[0])
        if (major[0], minor[0]) < self._least_capability:
            return f"the {model.value.decode()} is too old ({self._needs}). Install the `webgpu` extra for it"
        driver.cuDriverGetVersion(version)
        if version[0] // 1000 < self._major:
            supported = f"{version[0] // 1000}.{version[0] % 1000 // 10}"
            return f"the NVIDIA driver supports only CUDA {supported} ({self._needs}). Update it, {_INSTEAD}"
        if self._missing:
            return f"{', '.join(self._missing)} cannot be loaded. Install the `gpu` extra"
        # cuDNN is loaded only by the first convolution.
        return f"{message}. Check that the `gpu` extra is installed" if "cudnn" in message.lower() else message
