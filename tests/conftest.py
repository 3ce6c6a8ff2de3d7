"""Fixtures: the public data, the detector, small simulations, and the command line."""

import os
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import fake_daq_library
import mm_test_adapters
import pytest
from fake_daq import FakeDaq
from hypothesis import settings
from playwright.sync_api import sync_playwright
from running_service import Service

from rtcontrol import Detector, Simulation
from rtcontrol.interfaces.messages import Sensor

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

os.environ["PYTEST_RUNNING"] = "1"  # pymmcore-plus then keeps no log in the user's folder
os.environ["MICROMANAGER_PATH"] = str(mm_test_adapters.device_adapter_path())  # and takes no installed Micro-Manager

collect_ignore = [] if find_spec("torch") else ["models"]

ROOT = Path(__file__).parents[1]
CLOCKED = {"start", "page", "daq"}
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Two workers: one for the tests that run against the clock, and one that computes in the gaps they leave."""
    for item in items:
        clocked = (
            CLOCKED & set(item.fixturenames) or hasattr(item.module, "until") or item.path.parent.name == "drivers"
        )
        item.add_marker(pytest.mark.xdist_group("live" if clocked or item.get_closest_marker("live") else "rest"))


def pytest_runtest_setup(item):
    if item.nodeid.endswith("@rest") and hasattr(os, "nice"):
        os.nice(19)


@pytest.fixture(scope="session", autouse=True)
def _apart_from_the_users_services():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # a socket's path must be short
        os.environ["RTCONTROL_RUNTIME_DIR"] = folder
        yield


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public recordings are not here")
    return folder


@pytest.fixture(scope="session")
def detector():
    return Detector(provider="cpu")


@pytest.fixture(scope="session")
def sensor():
    return Sensor("test", 512, 512, "uint16", 0.0533, 200.0, 0.001)


@pytest.fixture(scope="session")
def small():
    """A simulation with a 13.6 µm field at 50 fps, which runs many times faster than real time."""

    def make(frame_ms=20, camera=None, **others):
        camera = {"width_px": 256, "height_px": 256, "swimmers": 1, "tracers": 0} | (camera or {})
        return Simulation(frame_ms=frame_ms, camera=camera, **others)

    return make


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs `rtcontrol` in this process. Returns its exit code and what it printed."""
    from rtcontrol.cli.main import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["rtcontrol", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return subprocess.CompletedProcess(arguments, stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def start():
    """Starts `rtcontrol` as a service with a temporary folder of its own, and fails the test if it leaks."""
    services = []
    with tempfile.TemporaryDirectory() as folder:

        def launch(*arguments):
            services.append(Service(arguments, {**os.environ, "RTCONTROL_RUNTIME_DIR": folder}))
            return services[-1]

        yield launch
        for service in services:
            service.stop()
        assert [left for service in services for left in service.leftovers()] == []


@pytest.fixture
def page():
    """Fails the test on anything in the console, and on any request to another host."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if chromium is None:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        opened = browser.new_page(viewport={"width": 1366, "height": 768})
        opened.problems, opened.excused = [], ()
        opened.on("console", lambda message: opened.problems.append(message.text))
        opened.on("pageerror", lambda error: opened.problems.append(str(error)))
        opened.on("request", lambda request: "//127.0.0.1:" in request.url or opened.problems.append(request.url))
        yield opened
        browser.close()
    assert [each for each in opened.problems if not any(excuse in each for excuse in opened.excused)] == []


@pytest.fixture
def daq():
    with FakeDaq() as card:
        yield card


@pytest.fixture
def local_daq(daq, monkeypatch):
    """The same card, as nidaqmx reaches it without a server. Only this process can."""
    fake_daq_library.install(daq, monkeypatch)
    daq.address = None
    return daq


@pytest.fixture(scope="session")
def viky():
    """The `[camera]` table for the simulated GenTL producer that comes with the genicam package."""
    producer = next(Path(find_spec("genicam").origin).parent.rglob("viky.cti"))
    return {
        "type": "genicam",
        "producer": str(producer),
        "serial": "1",
        "pixel_size_um": 0.1,
        "fps": 50,
        "roi_px": [0, 0, 160, 120],
    }


@pytest.fixture(scope="session")
def demo_camera():
    return {
        "type": "micromanager",
        "adapter": "DemoCamera",
        "device": "DCam",
        "pixel_size_um": 0.1,
        "exposure_ms": 20,
        "roi_px": [16, 32, 160, 120],
    }
