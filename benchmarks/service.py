"""Start the real service for a measurement."""

import contextlib
import re
import subprocess
import sys

import psutil

from rtcontrol import Client

GRID = [[8.6 + 5 * column, 8.6 + 5 * row] for row in range(3) for column in range(3)]


@contextlib.contextmanager
def running(*arguments, folder=None):
    command = [sys.executable, "-m", "rtcontrol", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, cwd=folder) as service:
        try:
            with Client(re.search(r"http://\S+", service.stdout.readline())[0]) as rig:
                yield rig
        finally:
            service.terminate()
            service.communicate()


def memory_mb(rig):
    """What each process holds for itself."""
    return {name: psutil.Process(pid).memory_full_info().uss / 1e6 for name, pid in rig.status()["processes"].items()}
