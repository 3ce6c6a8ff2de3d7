"""The detector with default settings on scenes from DeepTrack 2, which training never sees."""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from rtcontrol import Detector
from rtcontrol_models.tables import markdown


def compare(true, found, radius_px, shape):
    """The counts of true particles and of false detections, and the errors of the matches, away from the border."""

    def inside(centres):
        return ((centres >= radius_px) & (centres <= np.array(shape[::-1]) - 1 - radius_px)).all(axis=1)

    distances = cdist(true, found)
    close = distances <= max(3, radius_px / 2)
    rows, columns = linear_sum_assignment(np.where(close, distances, 1e6))
    rows, columns = rows[close[rows, columns]], columns[close[rows, columns]]
    false = np.delete(inside(found), columns).sum()
    return inside(true).sum(), false, distances[rows, columns][inside(true)[rows]]


def row_for(detector, scene):
    truth, radius_px = scene["truth"], float(scene["radius_px"])
    results = [
        compare(truth[truth[:, 0] == n, 1:], detector(frame).centres, radius_px, frame.shape)
        for n, frame in enumerate(scene["frames"])
    ]
    true, false, errors = zip(*results, strict=True)
    errors = np.concatenate(errors)
    return [
        str(scene["name"]),
        str(sum(true)),
        f"{len(errors) / sum(true):.3f}",
        f"{len(errors) / (len(errors) + sum(false)):.3f}" if len(errors) + sum(false) else "",
        f"{np.median(errors):.2f}" if len(errors) else "",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", nargs="?", help="of an environment with `deeptrack`, to render what the cache lacks")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the scenes")
    parser.add_argument("--model", default="particles")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.cache or Path(temporary)
        if arguments.python:
            folder.mkdir(parents=True, exist_ok=True)
            subprocess.run([arguments.python, Path(__file__).with_name("deeptrack_peer.py"), folder], check=True)
        if not (paths := sorted(folder.glob("*.npz"))):
            parser.error("give the Python of an environment with `deeptrack`, or a --cache that holds scenes")
        detector = Detector(arguments.model)
        rows = [row_for(detector, dict(np.load(path))) for path in paths]
    print(markdown(["Scene", "Particles", "Recall", "Precision", "Median error px"], rows))


if __name__ == "__main__":
    main()
