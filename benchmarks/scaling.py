"""Each offline command on small, usual, long and large simulated movies: time with start-up, and peak memory."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import tifffile
from peers import machine

from rtcontrol.interfaces.discovery import installed_analyses
from rtcontrol.runtime.rig import make_rig
from rtcontrol_models.tables import markdown

ONE, THOUSAND = {"swimmers": 1, "tracers": 0}, {"swimmers": 500, "tracers": 500}
# For each analysis: the command, and each movie's side, frames and further settings.
JOBS = {
    "particles": (
        "track {movie} -o {out}.csv",
        [(128, 1, ONE), (512, 200, {}), (512, 2000, {}), (2048, 20, {}), (2048, 20, THOUSAND)],
    ),
    "molecules": (
        "localize {movie} -o {out}.csv --pixel-size-nm 100 --model deeploc-astigmatic",
        [(128, 1, {}), (256, 500, {}), (256, 5000, {}), (2048, 10, {"corner_px": [0, 0]})],
    ),
    "speckle": (
        "flow {movie} -o {out}.tif --frame-ms 1",
        [(128, 50, {}), (256, 500, {}), (256, 5000, {}), (2048, 50, {})],
    ),
    "diffusion": (
        "diffusion {movie} --pixel-size-um {pixel} --fps {fps}",
        [(128, 20, {}), (1024, 20, {}), (1024, 200, {}), (2048, 20, {})],
    ),
}


def film(path, analysis, side, frames, others):
    table = {
        "type": installed_analyses()[analysis].demo.camera,
        "width_px": side,
        "height_px": side,
        "seed": 77,
        **others,
    }
    camera = make_rig({"camera": table}).camera
    world, settings = camera.kind.World(camera.settings), camera.settings
    stack = (world.expose((1 + number) / settings.fps).copy() for number in range(frames))
    tifffile.imwrite(path, stack, shape=(frames, side, side), dtype="uint16")
    return world.sensor


def cost(arguments):
    began_s, peak = time.perf_counter(), 0
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with psutil.Popen([sys.executable, "-m", "rtcontrol", *arguments], **quiet) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        assert process.returncode == 0, process.stderr.read()
    return [f"{time.perf_counter() - began_s:.1f}", f"{peak / 1e6:.0f}"]


def main():
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        movie, out = Path(folder) / "movie.tif", Path(folder) / "out"
        for analysis in sys.argv[1:] or JOBS:
            command, movies = JOBS[analysis]
            for side, frames, others in movies:
                sensor = film(movie, analysis, side, frames, others)
                values = {"movie": movie, "out": out, "pixel": sensor.pixel_size_um, "fps": sensor.fps}
                arguments = [word.format(**values) for word in command.split()]
                what = f"{frames:,} × {side}²" + (", 1,000 particles" if others is THOUSAND else "")
                rows.append([arguments[0], what, *cost(arguments)])
    print(f"On {machine()}\n")
    print(markdown(["Command", "Movie", "Seconds", "MB"], rows))


if __name__ == "__main__":
    main()
