"""The HTTP interface of one running simulated rig."""

import contextlib
import http.client
import io
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time

import cv2
import httpx
import numpy as np
import pytest
import tifffile
from prometheus_client.parser import text_string_to_metric_families
from running_service import Service, until
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

KEPT = {"shape": "line", "count": 2, "spacing_um": 4.5}


@pytest.fixture(scope="module")
def service():
    with tempfile.TemporaryDirectory() as folder:
        running = Service(("demo", "--fps", 50, "--record-every", 0), {**os.environ, "RTCONTROL_RUNTIME_DIR": folder})
        yield running
        assert running.stop() == 0
        assert "Traceback" not in running.errors


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"targets_um": [[1, 1], [99, 1]]}', "targets_um[1] at (99, 1) µm is outside the field"),
        ('{"targets_um": [[NaN, 1]]}', "targets_um[0][0]: Input should be a finite number"),
        ('{"targets_um": [[1e999, 1]]}', "finite"),
        ('{"targets_um": [[true, 1]]}', "valid number"),
        ('{"targets_um": [[1, 1, 1]]}', "at most 2 items"),
        ('{"targets": [[1, 1]]}', "targets: unknown key"),
        ('{"shape": "grid", "count": 1000000000, "spacing_um": 1}', "count: Input should be less than or equal"),
        (json.dumps({"targets_um": [[1, 1]] * 1001}), "at most 1000"),
        ('{"shape": "grid", "count": 9, "spacing_um": 50}', "outside the field"),
        ('{"shape": "grid", "count": 9}', "needs spacing_um"),
        ('{"shape": "star"}', "'grid'"),
        ('{"targets_um": [[1, 1]], "class": "cell"}', "no class 'cell'"),
        ('{"targets_um": [[1, 1]], "class": "\\ud800"}', "class"),
        ('{"spots_um": [[5, 5]], "spot_power_mw": 3}', "spot_power_mw"),
        ("{}", "needs one of"),
        ("[]", "body"),
        ("", "body"),
        ("{'shape'", "not valid JSON"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_pattern_is_refused_and_the_old_one_stays(service, body, cause):
    service.send("PUT", "/pattern", KEPT)
    answer = service.http.put("/pattern", content=body, headers={"Content-Type": "application/json"})
    assert answer.status_code == 422
    assert cause in answer.json()["detail"]
    assert len(answer.text) < 300
    assert service.get("/pattern") == KEPT


def test_a_pattern_from_plain_curl_is_taken_and_can_be_cleared(service):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert service.http.put("/pattern", content=json.dumps(KEPT), headers=form).json() == KEPT
    assert service.send("DELETE", "/pattern") == service.get("/pattern") == {"targets_um": []}
    until(lambda: not service.get("/sim/truth")["beam_on"])
    assert service.get("/status")["pattern"] is None


def test_a_new_pattern_does_not_inherit_the_settled_state(service):
    service.send("PUT", "/pattern", {"targets_um": [[6, 6]]})
    until(lambda: service.get("/status")["pattern"]["settled"])
    service.send("PUT", "/pattern", {"targets_um": [[6, 20]]})
    assert not service.get("/status")["pattern"]["settled"]


@pytest.mark.parametrize(
    "headers",
    [{"Origin": "http://example.org"}, {"Origin": "null"}, {"Host": "example.org"}, {"Host": "localhost.example.org"}],
)
def test_a_web_page_cannot_reach_the_laser(service, headers):
    assert service.http.post("/laser/arm", headers=headers).status_code == 403
    upgrade = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": "A" * 22 + "==",
    }
    assert service.http.get("/stream", headers=upgrade | headers).status_code == 403


def test_a_huge_body_is_refused(service):
    assert service.http.put("/pattern", content=b" " * 300_000).status_code == 413


def test_settings_change_while_running_and_only_within_the_limits(service):
    before = service.get("/settings")
    service.send("PUT", "/pattern", {"shape": "grid", "count": 9, "spacing_um": 5})
    assert service.send("PATCH", "/settings", {"power_mw": 0.05}) == before | {"power_mw": 0.05}
    until(lambda: 0.04 < service.get("/status")["beam"]["power_mw"] <= 0.05 + 1e-9)
    for body in ({"power_mw": 5}, {"dwell_us": 0}, {"power": 1}, {"threshold": 1}, {"power_mw": None}):
        assert service.http.patch("/settings", json=body).status_code == 422
    assert service.send("PATCH", "/settings", before) == before


def test_rules_are_chosen_and_tuned_but_never_loaded(service):
    assert "noise" in service.get("/rules")["vicsek"]["parameters"]
    rule = {"name": "vicsek", "parameters": {"noise": 0.3}}
    assert service.send("PUT", "/rule", rule) == rule
    assert service.get("/pattern") == {"targets_um": []}
    for body, cause in (({"name": "math:sqrt"}, "no rule"), ({"name": "vicsek", "parameters": {"noise": 2}}, "noise")):
        assert cause in service.http.put("/rule", json=body).json()["detail"]
    for noise in ("100000000000000000000000", '"\\ud800"', "[" * 400 + "]" * 400):
        assert (
            service.http.put("/rule", content=f'{{"name": "vicsek", "parameters": {{"noise": {noise}}}}}').status_code
            == 422
        )
    assert service.get("/rule") == rule
    service.send("DELETE", "/rule")
    assert service.get("/status")["rule"] is None


def test_velocities_drive_a_track_until_they_expire(service):
    service.send("DELETE", "/pattern")
    until(lambda: not service.get("/sim/truth")["beam_on"])
    ring = next(each for each in service.get("/particles")["particles"] if each["class"] == "ring")
    service.send("PUT", "/velocities", {"velocities_um_s": {ring["id"]: [1, 0]}, "expires_s": 1})
    until(lambda: service.get("/sim/truth")["beam_on"])
    until(lambda: not service.get("/sim/truth")["beam_on"], 3)


def test_alignment_is_explicit_capped_and_ends_by_itself(service):
    assert service.http.post("/laser/align", json={}).status_code == 409
    service.send("POST", "/laser/disarm")
    for body in ({"power_mw": 0.5}, {"volts": [0.9, 0], "raster_v": 0.2}, {"seconds": 1e6}):
        assert service.http.post("/laser/align", json=body).status_code == 422
    assert service.send("POST", "/laser/align", {"raster_v": 0.3, "seconds": 1.5})["laser"] == "armed"
    assert service.http.post("/laser/arm").status_code == 409
    beam = until(lambda: (beam := service.get("/status")["beam"])["spots"] == 25 and beam)
    assert beam["power_mw"] <= 0.1 + 1e-9
    until(lambda: service.get("/status")["laser"] == "disarmed", 5)
    until(lambda: not service.get("/sim/truth")["beam_on"], 2)
    service.send("POST", "/laser/arm")


def test_every_example_in_the_openapi_description_is_accepted(service):
    schemas = service.get("/openapi.json")["components"]["schemas"]
    calls = {"PatternRequest": "PUT /pattern", "RuleRequest": "PUT /rule", "VelocityRequest": "PUT /velocities"}
    for name, call in calls.items():
        examples = next(schema for title, schema in schemas.items() if title.startswith(name))["examples"]
        assert [service.send(*call.split(), example) for example in examples] == examples


def test_a_pattern_file_is_taken_as_a_spreadsheet_saves_it(service):
    answer = service.http.put("/pattern/file", content="\ufeffTargets\r\nx (µm);y (µm)\r\n8,5;8\r\n;\r\n".encode())
    assert answer.json() == service.get("/pattern") == {"targets_um": [[8.5, 8]]}
    assert "line 2: y is 'far'" in service.http.put("/pattern/file", content="x,y\n1,far").json()["detail"]


def test_the_newest_frame_comes_without_loss(service):
    for name, read in (("npy", np.load), ("tiff", tifffile.imread)):
        frame = read(io.BytesIO(service.http.get("/frame", params={"format": name}).content))
        assert (frame.shape, frame.dtype, round(np.median(frame), -1)) == ((512, 512), np.uint16, 400)


def test_metrics_are_the_status_in_base_units(service):
    families = text_string_to_metric_families(service.http.get("/metrics").text)
    values = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
    status = service.get("/status")
    assert values["rtcontrol_laser_state", status["laser"]] == 1
    assert 0 < values["rtcontrol_frames_total", "processed"] <= status["frames"]["processed"]
    assert values["rtcontrol_latency_seconds", "50", "total"] == pytest.approx(
        status["latency_ms"]["p50"] / 1000, rel=0.3
    )


def test_a_picture_shows_the_frame_that_its_overlay_describes(service):
    with connect(service.url.replace("http", "ws") + "/stream?display=true", proxy=None) as viewer:
        messages = [viewer.recv(10) for _ in range(12)]
    assert json.loads(next(each for each in messages if isinstance(each, str))).keys() == {"status", "settings", "goal"}
    data = next(each for each in messages if isinstance(each, bytes))
    end = 4 + int.from_bytes(data[:4], "little")
    particles, picture = (
        json.loads(data[4:end])["tables"]["particles"],
        cv2.imdecode(np.frombuffer(data[end:], np.uint8), 0),
    )
    tracers = np.array(
        [at for at, kind in zip(particles["position_um"], particles["class"], strict=True) if kind == "spot"]
    )
    columns, rows = (tracers / 0.0533).round().astype(int).T
    assert picture[rows, columns].min() > np.median(picture) + 80


def test_a_stalled_viewer_blocks_no_other_and_viewers_are_limited(service):
    address = service.url.replace("http", "ws") + "/stream"
    with contextlib.ExitStack() as viewers:
        for _ in range(31):
            viewers.enter_context(connect(f"{address}?display=true", proxy=None, max_queue=1, close_timeout=0))
        reader = viewers.enter_context(connect(address, proxy=None, close_timeout=0))
        frames = [json.loads(reader.recv(10))["frame"] for _ in range(100)]
        assert frames == sorted(set(frames))
        with pytest.raises(ConnectionClosed, match="32 viewers"), connect(address, proxy=None) as one_more:
            one_more.recv(10)


def test_an_arm_from_a_disconnected_client_is_refused(service):
    service.send("POST", "/laser/disarm")
    api = service.get("/status")["processes"]["api"]
    os.kill(api, signal.SIGSTOP)
    with pytest.raises(httpx.TimeoutException):
        service.http.post("/laser/arm", timeout=0.2)
    os.kill(api, signal.SIGCONT)
    time.sleep(0.3)
    assert service.get("/status")["laser"] == "disarmed"
    service.send("POST", "/laser/arm")


def posted(service, path, connection=None):
    """A request that is on its way. `getresponse` waits for its answer."""
    connection = connection or http.client.HTTPConnection(service.url.removeprefix("http://"), timeout=20)
    connection.request("POST", path)
    return connection


def code(connection):
    with contextlib.closing(connection):
        return connection.getresponse().status


@pytest.mark.parametrize("path", ["/laser/arm", "/laser/align"])
def test_a_disarm_wins_over_a_request_for_light_that_was_sent_just_before(service, path):
    for gap_s in (0, 0.001, 0.002, 0.004, 0.008):
        service.send("POST", "/laser/disarm")
        light = posted(service, path)
        time.sleep(gap_s)
        assert (code(posted(service, "/laser/disarm")), code(light) in (200, 409)) == (200, True)
        assert service.get("/status")["laser"] == "disarmed"
    service.send("POST", "/laser/arm")


@pytest.mark.parametrize("how", ["over HTTP", "by the command"])
def test_a_disarm_wins_over_requests_that_waited_for_a_paused_api(service, cli, monkeypatch, how):
    monkeypatch.setenv("RTCONTROL_RUNTIME_DIR", str(service.temporary))
    monkeypatch.setattr("rtcontrol.cli.disarm._CATCH_UP_WITHIN_S", 0.1)
    api, kept_alive = service.get("/status")["processes"]["api"], posted(service, "/laser/disarm")
    kept_alive.getresponse().read()
    os.kill(api, signal.SIGSTOP)
    try:
        waiting = [posted(service, "/laser/arm"), posted(service, "/laser/align", kept_alive)]
        time.sleep(0.1)
        disarm = posted(service, "/laser/disarm") if how == "over HTTP" else cli("disarm")
    finally:
        os.kill(api, signal.SIGCONT)
    codes = [code(each) for each in waiting]
    assert code(disarm) == 200 if how == "over HTTP" else (disarm.returncode, codes) == (0, [409, 409])
    assert service.get("/status")["laser"] == "disarmed"
    service.send("POST", "/laser/arm")


def test_a_disarm_wins_over_an_arm_that_waited_behind_another_request_on_its_connection(service):
    head = "POST /laser/{} HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with socket.create_connection(("127.0.0.1", httpx.URL(service.url).port), 20) as connection:
        connection.sendall((head.format("disarm") + head.format("arm")).encode())
        answers = b""
        while answers.count(b"}") < 2:
            answers += connection.recv(4096)
    assert (b" 409 " in answers, service.get("/status")["laser"]) == (True, "disarmed")
    service.send("POST", "/laser/arm")


def test_a_script_may_arm_as_soon_as_its_disarm_is_answered(service, cli, monkeypatch):
    monkeypatch.setenv("RTCONTROL_RUNTIME_DIR", str(service.temporary))
    disarms = (
        lambda: service.send("POST", "/laser/disarm"),
        lambda: code(posted(service, "/laser/disarm")),
        lambda: cli("disarm"),
    )
    for disarm in disarms * 4:
        disarm()
        assert service.send("POST", "/laser/arm")["laser"] == "armed"
        disarm()
        assert code(posted(service, "/laser/arm")) == 200


def test_no_request_generated_from_the_schema_causes_a_server_error(service, tmp_path):
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{service.url}/openapi.json", "--seed", "1"]
    options = ["--checks", "not_a_server_error", "--max-examples", "15", "--phases", "examples,coverage,fuzzing"]
    done = subprocess.run(
        [*command, *options], cwd=tmp_path, capture_output=True, text=True, env={**os.environ, "NO_PROXY": "*"}
    )
    assert done.returncode == 0, done.stdout
    assert [(each["restarts"], each["trouble"]) for each in service.get("/status")["stages"].values()] == [
        (0, None)
    ] * 5
