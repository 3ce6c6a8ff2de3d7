"""A WebGPU device for the tests: a GPU if there is one, and otherwise Chromium's software adapter."""

import contextlib
from pathlib import Path

import onnxruntime as ort
import pytest

from rtcontrol.inference import webgpu
from rtcontrol.inference.providers import GpuError

SWIFTSHADER = Path("/usr/lib/chromium/vk_swiftshader_icd.json")
SOFTWARE = {"ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1", "VK_ICD_FILENAMES": str(SWIFTSHADER)}


@pytest.fixture
def gpu(monkeypatch):
    """Processes that the test starts find the same device."""
    pytest.importorskip("onnxruntime_ep_webgpu")
    with contextlib.suppress(GpuError):
        if not (found := webgpu.WebGpu()).is_software:
            return found
    if not SWIFTSHADER.is_file():
        pytest.skip("there is no GPU, and Chromium is not installed")
    for name, value in SOFTWARE.items():
        monkeypatch.setenv(name, value)
    if not any(each.ep_name == webgpu.WebGpu.name for each in ort.get_ep_devices()):
        ort.unregister_execution_provider_library("webgpu")  # the plug-in reads its variable when it is registered
        webgpu._register_plugin.cache_clear()
    return webgpu.WebGpu()
