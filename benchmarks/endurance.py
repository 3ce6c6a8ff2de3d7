"""Twenty minutes of the particle loop and five of each other demo, recorded and watched. It fails on any growth.

An argument scales the durations.
"""

import itertools
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil
from service import memory_mb
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from rtcontrol import Recording
from rtcontrol.cli.launch import running
from rtcontrol_models.tables import markdown

MINUTES = {"particles": 20, "molecules": 5, "speckle": 5, "diffusion": 5}
LOOKS = 20
MORE_MB, MORE_HANDLES, MORE_LATENCY = 10, 4, 1.25
# The reconstruction fills a buffer of fixed size.
FILLS_MB = {"molecules": 100}
PATTERNS = (
    {"shape": "grid", "count": 9, "spacing_um": 5},
    {"shape": "circle", "count": 8, "radius_um": 8, "rotation_deg_s": 12},
    {"shape": "hexagon", "spacing_um": 5},
)


def watch(rig):
    """As the dashboard does, until the service ends."""
    with connect(f"ws{rig.url[4:]}/stream?display=true", max_size=None, proxy=None) as stream:
        try:
            for _ in stream:
                pass
        except ConnectionClosed:
            return


def look(rig):
    status = rig.status()
    if status["stages"]["inference"]["has_picture"]:
        rig.picture()
    processes = map(psutil.Process, status["processes"].values())
    handles = sum(each.num_handles() if psutil.WINDOWS else each.num_fds() for each in processes)
    return sum(memory_mb(rig).values()), handles, status["latency_ms"]["p50"] or np.nan


def endure(analysis, seconds, folder):
    """A row of the table, and whether all is well."""
    with running("demo", analysis, "--record", folder, "--record-every", 100) as rig:
        threading.Thread(target=watch, args=(rig,), daemon=True).start()
        looks, patterns, began_s = [], itertools.cycle(PATTERNS), time.monotonic()
        for number in range(1, LOOKS + 1):
            while (left_s := began_s + seconds * number / LOOKS - time.monotonic()) > 0:
                if analysis == "particles":
                    rig.set_pattern(**next(patterns))
                time.sleep(min(5, left_s))
            looks.append(look(rig))
        recorded, status = rig.call("DELETE", "/recording"), rig.status()
    early, late = np.median(looks[2:7], axis=0), np.median(looks[-5:], axis=0)
    frames, restarts = status["frames"], sum(stage["restarts"] for stage in status["stages"].values())
    in_flight = frames["acquired"] - frames["processed"] - frames["skipped"]
    well = (
        late[0] < early[0] + MORE_MB + FILLS_MB.get(analysis, 0)
        and late[1] <= early[1] + MORE_HANDLES
        and late[2] < MORE_LATENCY * early[2]
        and 0 <= in_flight <= status["fps"]
        and not (recorded["missing"] or restarts or status["fault"])
        and len(Recording(folder).folder.frames) == recorded["frames"]
    )
    changes = [
        f"{then:.{places}f} → {now:.{places}f}" for then, now, places in zip(early, late, (0, 0, 2), strict=True)
    ]
    counts = (frames["acquired"], frames["skipped"], recorded["missing"])
    return [analysis, f"{seconds / 60:g}", *changes, *(f"{count:,}" for count in counts), "yes" if well else "NO"], well


def main():
    scale, results = float(sys.argv[1]) if sys.argv[1:] else 1, []
    for analysis, minutes in MINUTES.items():
        with tempfile.TemporaryDirectory() as folder:
            results.append(endure(analysis, 60 * minutes * scale, Path(folder) / "run"))
        print(*results[-1][0], file=sys.stderr, flush=True)
    head = ["Demo", "Minutes", "MB", "Handles", "Median ms", "Frames", "Skipped", "Not recorded", "Passes"]
    print(markdown(head, [row for row, _ in results]))
    sys.exit(not all(well for _, well in results))


if __name__ == "__main__":
    main()
