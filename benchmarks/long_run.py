"""Memory over 100,000 frames: live with a recording, and offline on that recording. Then the tools' time on it."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from service import memory_mb

from rtcontrol import Recording
from rtcontrol.cli.launch import running
from rtcontrol_models.tables import markdown

FRAMES, EARLY = 100_000, 10_000
RIG = '[camera]\ntype = "simulated"\nwidth_px = 104\nheight_px = 104\nswimmers = 1\ntracers = 1\nfps = 1000\n'


def command(*arguments):
    """Seconds, and its memory a fifth of the way through and at the end."""
    began_s, sizes = time.perf_counter(), []
    with psutil.Popen([sys.executable, "-m", "rtcontrol", *map(str, arguments)], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            sizes.append(process.memory_info().rss / 1e6)
            time.sleep(0.2)
    return [arguments[0], f"{sizes[len(sizes) // 5]:.0f}", f"{max(sizes):.0f}", f"{time.perf_counter() - began_s:.1f}"]


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "rig.toml").write_text(RIG)
        with running("run", folder / "rig.toml", "--record", folder / "run") as rig, rig.armed():
            rig.set_pattern([[2.5, 2.5]])
            sizes = []
            for frames in (EARLY, FRAMES):
                while rig.status()["recording"]["frames"] < frames:
                    time.sleep(0.5)
                sizes.append(memory_mb(rig))
        print(Recording(folder / "run"))
        rows = [[f"live, {stage}", f"{early:.0f}", f"{sizes[1][stage]:.0f}", ""] for stage, early in sizes[0].items()]
        rows += [command("track", folder / "run", "-o", folder / "a.csv")]
        rows += [command(tool, folder / "run") for tool in ("compare", "report", "export")]
    print(markdown(["Process", "Early MB", "Late MB", "Seconds"], rows))


if __name__ == "__main__":
    main()
