"""The WebGPU provider, which runs on Direct3D 12, Metal or Vulkan."""

import ctypes
import struct
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import onnxruntime as ort

from rtcontrol.inference.providers import GpuError, NoGpuError, Options, last_clause
from rtcontrol.interfaces.arrays import Array

_PLUGIN, _VULKAN = "onnxruntime_ep_webgpu", "libvulkan.so.1"
_VULKAN_CPU, _MAX_ADAPTERS = 4, 16


class WebGpu:
    name, label = "WebGpuExecutionProvider", "WebGPU"
    # With channels last (the default), version 0.5 of the plug-in computes some convolutions wrongly: those with
    # 6, 9, 15, 18, … input channels and a multiple of 4 output channels.
    options: tuple[Options, ...] = ({}, {"preferredLayout": "NCHW"})
    capture_options: Options = {"enableGraphCapture": "1"}

    def __init__(self) -> None:
        _register_plugin()
        # The plug-in lists the CPU only if ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER is set.
        self._devices = [each for each in ort.get_ep_devices() if each.ep_name == self.name][:1]
        if not self._devices:
            raise NoGpuError("no GPU was found")
        self.device, self.is_software = "GPU", self._devices[0].device.type == ort.OrtHardwareDeviceType.CPU
        if sys.platform == "linux":  # a GPU without a Vulkan driver is listed too, and a software adapter then runs
            adapters = vulkan_adapters()
            hardware = [name for name, is_software in adapters.items() if not is_software]
            self.device, self.is_software = " or ".join(hardware or adapters), not hardware

    def session(self, graph: Path, settings: Any, options: Options) -> Any:
        settings.add_provider_for_devices(self._devices, {"powerPreference": "high-performance", **options})
        return ort.InferenceSession(graph, settings, enable_fallback=0)

    def buffer(self, session: Any, like: Array) -> Any:
        return session.create_ortvalue_from_shape_and_type(like.shape, like.dtype.type, "webgpu", 0)

    def cause(self, message: str) -> str:
        return message


@cache
def _register_plugin() -> None:
    try:
        ort.register_execution_provider_library("webgpu", import_module(_PLUGIN).get_library_path())
    except ModuleNotFoundError:
        raise NoGpuError("the `webgpu` extra is not installed") from None
    except Exception as error:  # ONNX Runtime's errors have no other common base
        if "already registered" not in str(error):
            raise GpuError(f"its plug-in cannot be loaded ({last_clause(error)})") from None


@cache
def vulkan_adapters() -> dict[str, bool]:
    """Each adapter's name, and whether it is software. ONNX Runtime does not tell which adapter it uses."""
    try:
        vulkan = ctypes.CDLL(_VULKAN)
    except OSError:
        raise GpuError(f"{_VULKAN} is missing. Install the package libvulkan1") from None
    instance, count, handles = ctypes.c_void_p(), ctypes.c_uint32(_MAX_ADAPTERS), (ctypes.c_void_p * _MAX_ADAPTERS)()
    request = (ctypes.c_uint32 * 16)(1)  # a VkInstanceCreateInfo that has only its type set
    adapters = {}
    if vulkan.vkCreateInstance(request, None, ctypes.byref(instance)) == 0:
        if vulkan.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles) >= 0:
            for handle in handles[: count.value]:
                properties = (ctypes.c_uint64 * 128)()  # VkPhysicalDeviceProperties has 824 bytes
                vulkan.vkGetPhysicalDeviceProperties(ctypes.c_void_p(handle), properties)
                kind, name = struct.unpack_from("I256s", properties, 16)
                adapters[name.partition(b"\0")[0].decode()] = kind == _VULKAN_CPU
        vulkan.vkDestroyInstance(instance, None)
    if not adapters:
        raise GpuError("Vulkan finds no GPU. Install the GPU's Vulkan driver")
    return adapters
