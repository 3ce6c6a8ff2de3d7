"""The time for a clip of 20 frames of 1024² beside trackpy's, and the live analyzer's rate, all on one thread."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import time
from functools import partial

import cv2
import diffusion_peers
import numpy as np
from peers import machine, median_ms

from rtcontrol.analyses.diffusion.analyzer import DiffusionAnalyzer, LiveDiffusionSettings
from rtcontrol.interfaces.messages import Frame, LiveSettings, Sensor, Stamps
from rtcontrol.physics.diffusion_clips import FPS, PX2_PER_UM2_S, Clip
from rtcontrol.physics.diffusion_optics import PIXEL_UM
from rtcontrol_models.diffusion import test_scenes
from rtcontrol_models.tables import markdown


def film(shape, diffusion_um2_s, **others):
    return Clip(diffusion_um2_s * PX2_PER_UM2_S, shape, "poiseuille", 4, 1, **others).film(np.random.default_rng(0))


def live(side_px, diffusion_um2_s):
    """Frames a second, and the longest that one frame took in ms."""
    analyzer = DiffusionAnalyzer(LiveDiffusionSettings(), Sensor("", side_px, side_px, "uint8", PIXEL_UM, FPS, 0))
    times = []
    for number, frame in enumerate(film("gaussian", diffusion_um2_s, size_px=(side_px, side_px), frames=58)):
        start = time.perf_counter()
        analyzer.analyse(Frame(frame, Stamps(number, 0, period_s=1 / FPS)), LiveSettings(0, 0, None, 10, None))
        times.append(time.perf_counter() - start)
    return f"{len(times[2:]) / sum(times):.0f}", f"{1000 * max(times):.0f}"


def main():
    cv2.setNumThreads(1)
    methods = {
        "spectral": test_scenes.estimator(None),
        "dpd": test_scenes.estimator("dpd"),
        "trackpy": diffusion_peers.tracking,
    }
    rows = []
    for shape, diffusion in (("gaussian", 0.5), ("gaussian", 2.0), ("defocused", 0.5), ("defocused", 2.0)):
        frames = film(shape, diffusion)
        ms = median_ms({name: partial(method, frames) for name, method in methods.items()}, 1, 2)
        rows.append(
            [shape, f"{diffusion}", *(f"{t:.0f}" for t in ms.values()), f"{ms['trackpy'] / ms['spectral']:.1f}"]
        )
    print(machine(), end="\n\n")
    print(markdown(["Beads", "D µm²/s", *(f"{name} ms" for name in methods), "trackpy / spectral"], rows), end="\n\n")
    rows = [[f"{side}²", f"{d}", *live(side, d)] for side, d in ((512, 0.5), (1024, 0.5), (1024, 2.0), (2048, 0.5))]
    print(markdown(["Live frames", "D µm²/s", "Frames/s", "Slowest frame ms"], rows))


if __name__ == "__main__":
    main()
