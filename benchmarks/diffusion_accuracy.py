"""The error of every method on the paper's clips: by flow, by concentration and by noise, and under real faults.

python benchmarks/diffusion_accuracy.py [flows|concentration|noise|faults ...] [--clips N] [--methods spectral dpd ...]
"""

import argparse
from collections import defaultdict

import cv2
import diffusion_peers
import numpy as np

from rtcontrol.physics.diffusion_clips import Clip
from rtcontrol.physics.diffusion_optics import SHAPES
from rtcontrol_models.diffusion import test_scenes
from rtcontrol_models.tables import markdown

METHODS = {
    "spectral": lambda: test_scenes.estimator(None),
    "dpd": lambda: test_scenes.estimator("dpd"),
    "trackpy": lambda: diffusion_peers.tracking,
    "iPED": lambda: diffusion_peers.iped,
    "Olsen-Adrian": lambda: diffusion_peers.olsen_adrian,
}


def with_background(frames):
    """As many stuck beads as free ones, a pattern of offsets, uneven light that flickers, and shot noise."""
    rng = np.random.default_rng(int(frames.sum()))
    fixed = 100 + Clip(0, frames=1).film(rng)[0].astype(float) + rng.normal(0, 5, frames.shape[1:])
    y, x = np.indices(fixed.shape)
    light = 0.3 + np.exp(-((x - 300) ** 2 + (y - 400) ** 2) / (2 * 400**2))
    return np.array([rng.poisson((frame + fixed) * light * rng.normal(1, 0.03)) for frame in frames], np.uint16)


def jpeg(frames):
    return np.array([cv2.imdecode(cv2.imencode(".jpg", each, [cv2.IMWRITE_JPEG_QUALITY, 75])[1], 0) for each in frames])


# Each case has the keywords of `Clip`, and what is then done to its frames.
SWEEPS = {
    "flows": {"all flows": ({}, None)},
    "concentration": {f"{count} beads": ({"particles": count}, None) for count in (300, 1000)},
    "noise": {f"noise {mean} ± 25.5": ({"noise": (mean, 25.5)}, None) for mean in (2.55, 12.75, 25.5, 51, 102)},
    "faults": {
        "background, uneven light": ({}, with_background),
        "exposure 100%": ({"exposure": 1.0}, None),
        "exposure 20%": ({"exposure": 0.2}, None),
        "60 beads, JPEG": ({"particles": 60, "noise": (15, 3)}, jpeg),
    },
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweeps", nargs="*", default=list(SWEEPS))
    parser.add_argument("--clips", type=int, default=12, help="for each case and shape")
    parser.add_argument("--methods", nargs="+", default=list(METHODS), choices=list(METHODS))
    parser.add_argument("--shapes", nargs="+", default=SHAPES, choices=SHAPES)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    methods = {name: METHODS[name]() for name in arguments.methods}
    for sweep in arguments.sweeps:
        scores = defaultdict(lambda: defaultdict(test_scenes.Score))
        for shape in arguments.shapes:
            for case, (keywords, degrade) in SWEEPS[sweep].items():
                for clip, clean in test_scenes.clips(shape, arguments.clips, arguments.seed, **keywords):
                    frames = degrade(clean) if degrade else clean
                    for name, method in methods.items():
                        found = method(frames)
                        for row in (case, clip.flow) if sweep == "flows" else (case,):
                            scores[shape, row][name].add(clip, found)
        rows = [[*case, *map(str, row.values())] for case, row in scores.items()]
        print(markdown(["Beads", "Case", *methods], rows), end="\n\n", flush=True)
    print(f"Mean absolute error in µm²/s / share of 95% intervals that hold the truth; {arguments.clips} clips a case.")


if __name__ == "__main__":
    main()
