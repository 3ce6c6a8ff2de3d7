"""Whole commands and calls of the client, start-up included. Give a video of dark particles to add it."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile
from peers import machine, median_ms

from rtcontrol.cli.launch import running
from rtcontrol_drivers.simulated.settings import SimulatedSettings
from rtcontrol_drivers.simulated.world import World
from rtcontrol_models.tables import markdown

RTCONTROL = [sys.executable, "-m", "rtcontrol"]
TRACKPY = """
import sys, pathlib, trackpy
from rtcontrol.storage.videos.opening import open_video
trackpy.quiet()
video, output, diameter, minmass, *invert = sys.argv[1:]
frames = list(open_video(pathlib.Path(video)))
features = trackpy.batch(frames, int(diameter), minmass=int(minmass), invert=bool(invert))
trackpy.link(features, 5, memory=3).to_csv(output)
"""


def seconds(*command):
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return f"{time.perf_counter() - start:.2f} s"


def tracking(name, video, output, diameter, minmass, *invert):
    ours = seconds(*RTCONTROL, "track", video, "-o", output, "--overwrite", *invert)
    return [f"track, {name}", ours, seconds(sys.executable, "-c", TRACKPY, video, output, diameter, minmass, *invert)]


def service_rows():
    start = time.perf_counter()
    with running("demo") as rig:
        rig.status()
        rows = [["demo, until it answers", f"{time.perf_counter() - start:.2f} s", ""]]
        many = np.random.default_rng(0).uniform(2, 25, (1000, 2))
        calls = {
            "set_pattern, 1,000 targets": lambda: rig.set_pattern(many),
            "set_pattern, 9 targets": lambda: rig.set_pattern(many[:9]),
            "status": rig.status,
            "particles": rig.particles,
            "frame": rig.frame,
        }
        rows += [[f"Client.{name}", f"{ms:.1f} ms", ""] for name, ms in median_ms(calls, 5, 10).items()]
        ages_ms = [1000 * (time.perf_counter() - update.time_s) for update in rig.stream(2)]
        return [*rows, ["Client.stream, from exposure to the reader", f"{np.median(ages_ms):.1f} ms", ""]]


def main():
    rows = [["--help", seconds(*RTCONTROL, "--help"), ""], *service_rows()]
    with tempfile.TemporaryDirectory() as folder:
        video, output, world = Path(folder) / "a.tif", Path(folder) / "a.csv", World(SimulatedSettings(seed=0))
        for frames in (1, 2000):
            stack = (world.expose(world.time_s + 0.005).copy() for _ in range(frames))
            tifffile.imwrite(video, stack, shape=(frames, 512, 512), dtype="uint16")
            rows.append(tracking(f"{frames} of the demo's frames", video, output, "15", "2000"))
        copies = [Path(folder) / f"{number}.tif" for number in range(8)]
        for copy in copies:
            tifffile.imwrite(copy, tifffile.imread(video, key=range(250)))
        rows.append(
            [
                "track, the same number in 8 files",
                seconds(*RTCONTROL, "track", *copies, "-o", folder, "--overwrite"),
                "",
            ]
        )
        rows += [tracking(Path(own).name, own, output, "11", "20", "--invert") for own in sys.argv[1:]]
    print(f"On {machine()}\n")
    print(markdown(["Call", "rtcontrol", "trackpy, on all cores"], rows))


if __name__ == "__main__":
    main()
