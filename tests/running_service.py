"""A real `rtcontrol` service, as a user starts it."""

import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import psutil
import tomlkit


def until(condition, seconds=30, pause=0.02):
    """The first true value of the condition."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(pause)
    return value


def write_rig(folder, **tables):
    (folder / "rig.toml").write_text(tomlkit.dumps(tables))
    return folder / "rig.toml"


class Service:
    def __init__(self, arguments, environment):
        self.temporary = Path(environment["RTCONTROL_RUNTIME_DIR"])
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        command = [
            sys.executable,
            "-m",
            "rtcontrol",
            *map(str, arguments),
            *([] if "--port" in arguments else ["--port", "0"]),
        ]
        self.process = subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
            env=environment,
            process_group=0,
            cwd=self.temporary,
        )
        self.output, self.errors = self.process.stdout.readline(), ""
        found = re.search(r"http://\S+", self.output)
        self.url = found[0] if found else ""
        self.http = httpx.Client(base_url=self.url, timeout=20, trust_env=False)
        self.children = psutil.Process(self.process.pid).children(recursive=True) if found else []

    def authorise(self):
        (token,) = self.temporary.glob(f"rtcontrol-{self.process.pid}-*/token")
        self.token = token.read_text()
        self.http.headers["Authorization"] = f"Bearer {self.token}"
        return self

    def get(self, path):
        return self.http.get(path).raise_for_status().json()

    def send(self, method, path, body=None):
        return self.http.request(method, path, json=body).raise_for_status().json()

    def wait(self):
        """Until it has ended by itself. Returns the exit code."""
        if not self._errors.closed:
            self.output += self.process.communicate(timeout=60)[0]
            self._errors.seek(0)
            self.errors = self._errors.read()
            self._errors.close()
            self.http.close()
        return self.process.returncode

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.wait()

    def leftovers(self):
        def alive():
            return [each for each in self.children if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]

        until(lambda: not alive(), 10)
        name = f"rtcontrol-{self.process.pid}-*"
        return [*self.temporary.glob(name), *Path("/dev/shm").glob(name)]
