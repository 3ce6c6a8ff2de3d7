"""`rtcontrol.Client`, and who may reach a service."""

import asyncio
import os
import subprocess
import sys
import time

import httpx
import numpy as np
import pytest
from running_service import until, write_rig
from starlette.responses import JSONResponse

from rtcontrol import Client, InputError, Recording, StateError
from rtcontrol.api.access import AccessControl
from rtcontrol.storage.token_file import persistent_token

# Named by their classes, the simulator's halves count as real devices, which need the token.
CAMERA = {"type": "rtcontrol_drivers.simulated.camera:SimulatedCamera", "fps": 50}
DEFLECTOR = {"type": "rtcontrol_drivers.simulated.deflector:SimulatedDeflector"}
SLEEPER = "import time, rtcontrol\nwith rtcontrol.Client().armed(lease_s=0.5):\n    time.sleep(60)"


@pytest.fixture
def service(start, tmp_path, monkeypatch):
    camera = {"type": "simulated", "fps": 50, "width_px": 256, "height_px": 256, "swimmers": 2, "tracers": 1}
    running = start("run", write_rig(tmp_path, camera=camera, recording={"reserve_gb": 0}))
    monkeypatch.setenv("RTCONTROL_RUNTIME_DIR", str(running.temporary))
    return running


def test_an_experiment_in_numpy_cleans_up_after_an_exception(service, cli, tmp_path):
    targets = np.array([[4, 4], [9, 9]], np.float32)
    with Client() as rig:
        with pytest.raises(StateError, match="no targets"):
            rig.wait_until_settled()
        with pytest.raises(InputError, match="outside the field"):
            rig.set_pattern(10 * targets)
        rig.set_pattern(targets, tolerance_um=np.float64(0.4))
        with pytest.raises(StateError, match="disarmed"):
            rig.wait_until_settled()
        with pytest.raises(ZeroDivisionError), rig.armed(), rig.recording("run", every=5) as folder:
            assert rig.wait_until_settled()["settled"]
            updates = list(rig.stream(seconds=0.5))
            rig.mark("now", level=np.int64(3))
            raise ZeroDivisionError
        assert (rig.status()["laser"], rig.status()["recording"]["state"]) == ("disarmed", "finished")
        assert Recording(folder).events().query("kind == 'mark'")["value"].tolist() == [{"level": 3}]

        last = updates[-1]
        assert 0.3 < last.time_s - updates[0].time_s < 0.5
        swimmers = last.particles[last.particles["class"] == "ring"]
        np.testing.assert_allclose(np.sort(swimmers["position_um"], axis=0), last.targets_um, atol=0.7)
        assert set(swimmers["id"]) < set(rig.particles()["id"])
        assert rig.particles().dtype == last.particles.dtype
        assert rig.frame().shape == (256, 256)

        (tmp_path / "a.csv").write_text("x;y\n3,5;3\n")
        assert cli("pattern", tmp_path / "a.csv").returncode == 0
        assert service.get("/pattern") == {"targets_um": [[3.5, 3]]}
        with pytest.raises(StateError, match="was disarmed"), rig.armed(lease_s=0.5):
            service.send("POST", "/laser/disarm")
            time.sleep(0.3)
            assert rig.status()["laser"] == "disarmed"
        service.stop()
        with pytest.raises(ConnectionError, match="No rtcontrol service answers"):
            rig.status()


def test_a_killed_notebook_turns_the_laser_off(service):
    with subprocess.Popen(
        [sys.executable, "-c", SLEEPER], env={**os.environ, "RTCONTROL_RUNTIME_DIR": str(service.temporary)}
    ) as notebook:
        until(lambda: service.get("/status")["laser"] == "armed")
        time.sleep(1)
        with Client() as rival, pytest.raises(StateError, match="Another client"), rival.armed():
            pass
        assert service.get("/status")["laser"] == "armed"
        notebook.kill()
    until(lambda: service.get("/status")["laser"] == "disarmed", 3)


def test_it_finds_the_token_of_a_local_service_and_gives_it_to_no_other(start, tmp_path, monkeypatch):
    rig = write_rig(
        tmp_path,
        camera=CAMERA,
        deflector=DEFLECTOR,
        laser={"power_table": [[0, 0], [1, 1]]},
        api={"token_file": "token"},
    )
    service = start("run", rig)
    with Client(service.url) as stranger, pytest.raises(InputError, match="token"):
        stranger.status()
    with Client(service.url, "wrong") as stranger, pytest.raises(ConnectionError, match="403"):
        next(stranger.stream())
    monkeypatch.setenv("RTCONTROL_RUNTIME_DIR", str(service.temporary))
    with Client(service.url.replace("127.0.0.1", "localhost")) as client:
        assert len(next(client.stream()).particles) > 10
    with Client("127.0.0.1:1") as elsewhere:
        assert "authorization" not in elsewhere._http.headers
    assert (tmp_path / "token").stat().st_mode & 0o077 == 0
    assert persistent_token(tmp_path / "token") == service.authorise().token
    (tmp_path / "token").chmod(0o644)
    with pytest.raises(InputError, match="other users can read"):
        persistent_token(tmp_path / "token")


@pytest.mark.parametrize(
    ("peer", "host", "path", "token", "code"),
    [
        ("192.0.2.9", "192.0.2.1:8000", "/status", "secret", 200),
        ("192.0.2.9", "Scope.lab", "/status", "secret", 200),
        ("192.0.2.9", "other.lab", "/status", "secret", 403),
        ("192.0.2.9", "scope.lab", "/status", "", 401),
        ("192.0.2.9", "localhost", "/laser/disarm", "", 401),
        ("::1", "[::1]:8000", "/laser/disarm", "", 200),
        ("192.0.2.9", "scope.lab", "/dashboard/main.js", "", 200),
        ("192.0.2.9", "scope.lab", "/dashboard/%2e%2e/status", "", 401),
    ],
)
def test_a_service_on_the_network_needs_the_token_for_all_but_a_local_disarm(peer, host, path, token, code):
    """In this process, with no socket."""

    async def ask():
        transport = httpx.ASGITransport(
            AccessControl(JSONResponse({}), "secret", True, ["scope.lab"]), client=(peer, 1)
        )
        async with httpx.AsyncClient(transport=transport) as http:
            return await http.post(f"http://{host}{path}", headers={"Authorization": f"Bearer {token}"})

    assert asyncio.run(ask()).status_code == code
