"""What recording, and viewers with a stream of patterns, add to the loop's latency: five rounds of alternating runs."""

import contextlib
import json
import multiprocessing
import os
import socket
import tempfile
import threading
import time

import numpy as np
from peers import machine
from service import GRID, memory_mb
from websockets.sync.client import connect

from rtcontrol import Recording
from rtcontrol.cli.launch import running
from rtcontrol_models.tables import markdown

ROUNDS, SECONDS = 5, 12


def audience(url, seconds, counts):
    """Four viewers that read, one that never does, and 100 patterns a second. It shares the service's cores."""
    os.nice(5)
    address, until_s = url.replace("http", "ws") + "/stream?display=true", time.perf_counter() + seconds

    def watch(viewer):
        while time.perf_counter() < until_s:
            if isinstance(viewer.recv(), bytes):
                counts[0] += 1

    with contextlib.ExitStack() as stack:
        viewers = [
            stack.enter_context(connect(address, proxy=None, max_queue=1, ping_interval=None, close_timeout=0))
            for _ in range(5)
        ]
        threads = [threading.Thread(target=watch, args=(viewer,)) for viewer in viewers[:4]]
        for thread in threads:
            thread.start()
        # A bare socket, so that the client's own work takes little from the two cores.
        link = stack.enter_context(socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))))
        for due_s in np.arange(time.perf_counter(), until_s, 0.01):
            time.sleep(max(0, due_s - time.perf_counter()))
            body = json.dumps({"targets_um": (np.array(GRID) + np.sin(due_s)).tolist()})
            head = f"PUT /pattern HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
            link.sendall((head + body).encode())
            answer = b""
            while not answer.endswith(b"}"):
                answer += link.recv(65536)
            counts[1] += answer.startswith(b"HTTP/1.1 200") and time.perf_counter() < until_s
        for thread in threads:
            thread.join()


def alone(rig):
    time.sleep(SECONDS)
    return rig.status(), ""


def recording(rig):
    with rig.recording() as folder:
        status, _ = alone(rig)
    made = Recording(folder)
    return status, f"{len(made.missing)} of {len(made)} frames missing"


def watched(rig, seconds=SECONDS):
    counts = multiprocessing.RawArray("i", 2)
    load = multiprocessing.get_context("spawn").Process(target=audience, args=(rig.url, seconds + 1, counts))
    load.start()
    while not counts[1]:
        time.sleep(0.05)
    time.sleep(seconds / 4)
    before = sum(memory_mb(rig).values())
    time.sleep(3 * seconds / 4)
    status, grown = rig.status(), sum(memory_mb(rig).values()) - before
    load.join()
    pictures, patterns = counts[0] / 4 / (seconds + 1), counts[1] / (seconds + 1)
    return status, f"{pictures:.0f} pictures and {patterns:.0f} patterns a second, {grown:+.1f} MB"


def run(load, *arguments):
    with tempfile.TemporaryDirectory() as folder, running("demo", "--seed", 0, folder=folder) as rig:
        rig.set_pattern(GRID)
        return load(rig, *arguments)


def main():
    loads = {"Nothing": alone, "Recording every frame": recording, "Five viewers and 100 patterns a second": watched}
    rounds = [[run(load) for load in loads.values()] for _ in range(ROUNDS)]
    p50, p99 = (
        np.array([[status["latency_ms"][key] for status, _ in each] for each in rounds]) for key in ("p50", "p99")
    )
    added, rows = p50 / p50[:, :1] - 1, []
    for n, name in enumerate(loads):
        skipped = np.mean([each[n][0]["frames"]["skipped"] / each[n][0]["frames"]["acquired"] for each in rounds])
        share = "{:+.0%} ({:+.0%} to {:+.0%})".format(*np.percentile(added[:, n], (50, 0, 100))) if n else ""
        rows.append([name, f"{np.median(p50[:, n]):.2f}", share, f"{np.median(p99[:, n]):.1f}", f"{skipped:.1%}"])
        print(name, [each[n][1] for each in rounds])
    print(f"\nOn {machine()}\n")
    print(markdown(["Beside the loop", "Median ms", "Added", "p99 ms", "Skipped"], rows))
    print(f"\nWatched for a minute: {run(watched, 60)[1]}")


if __name__ == "__main__":
    main()
