"""Start the service in a subprocess, and connect a client."""

import contextlib
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rtcontrol.client import Client
from rtcontrol.interfaces.errors import StateError


@contextlib.contextmanager
def running(*arguments: object, folder: Path | None = None) -> Iterator[Client]:
    """The arguments are those of `demo`, `run` or `replay`. The service stops after the block."""
    command = [sys.executable, "-m", "rtcontrol", *map(str, arguments), "--port", "0"]
    with (
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True, cwd=folder) as service,
    ):
        assert service.stdout is not None
        try:
            if not (url := re.search(r"http://\S+", service.stdout.readline())):
                errors.seek(0)
                raise StateError(f"The service did not start: {errors.read().rpartition('Error: ')[2].strip()}")
            with Client(url[0]) as client:
                yield client
        finally:
            service.terminate()
            service.communicate()
