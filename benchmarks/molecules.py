"""Localisation beside Lite-FD-DeepLoc as published and Picasso. Give the Python of an environment with `picassosr`."""

import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from peers import machine, median_ms

from rtcontrol.analyses.molecules.localiser import Localiser
from rtcontrol.analyses.molecules.settings import FrameFormat, MoleculeSettings
from rtcontrol.cli.launch import running
from rtcontrol.inference.session import Model
from rtcontrol.interfaces import molecule_table
from rtcontrol.interfaces.model_card import ModelCard
from rtcontrol.physics.psf.kinds import NAMED
from rtcontrol_models import exporter
from rtcontrol_models.molecules import evaluation, test_scenes
from rtcontrol_models.molecules.deeploc import DeepLoc
from rtcontrol_models.tables import markdown

FRAMES = 8


class AsPublished(DeepLoc):
    """All three frames pass through the frame network again for each result."""

    def forward(self, x):
        features, place = self.features(x.view(3, 4, *x.shape[2:]))
        return self.evaluate(features[:1], features[1:2], features[2:], place[:1])


def published_lite(folder):
    tensor = np.random.default_rng(0).standard_normal((1, 12, 256, 256), np.float32)
    exporter.export(AsPublished(6).eval(), ModelCard("molecules", {}, {}), tensor, folder / "lite.onnx")
    model = Model(str(folder / "lite.onnx"), "molecules", "cpu")
    return lambda: [model.run(tensor) for _ in range(FRAMES)]


def ours(name, clip):
    settings = MoleculeSettings(model=name, provider="cpu", offset_adu=100, electrons_per_adu=0.5)
    localiser = Localiser(settings, FrameFormat(clip.frames.shape[1:], (100, 100), clip.corner_px))
    localiser.calibrate(clip.frames)
    return lambda: list(localiser.localise_all(clip.frames))


def jaccard(tables, clip):
    score = evaluation.Score()
    for table, truth in zip(tables, clip.truth, strict=True):
        score.add(table, truth, 100)
    return score.jaccard


def compare(per_um2, picasso, folder, lite):
    clip = test_scenes.movie(
        NAMED["astigmatic"], test_scenes.Condition("", None, per_um2), FRAMES, np.random.default_rng(41)
    )
    np.save(folder / "movie.npy", clip.frames)

    def ask(gradient, box):
        print(folder / "movie.npy", gradient, box, file=picasso.stdin, flush=True)
        return 1000 * float(picasso.stdout.readline())

    def picassos_jaccard(setting):
        """It is given no depths to get wrong."""
        ask(*setting)
        rows = np.nan_to_num(np.load(folder / "movie-found.npy"))
        table = np.zeros(len(rows), molecule_table.COLUMNS)
        table["position_um"], table["z_um"] = rows[:, 1:] / 10, np.nan
        return jaccard([table[rows[:, 0] == frame] for frame in range(FRAMES)], clip)

    scores = {each: picassos_jaccard(each) for each in itertools.product((1000, 2000, 4000), (5, 7, 9))}
    best = max(scores, key=scores.get)
    calls = {name: ours(name, clip) for name in ("deeploc-astigmatic", "deeploc-lite")}
    inside_ms = []
    ms = median_ms(calls | {"Lite as published, network alone": lite, "": lambda: inside_ms.append(ask(*best))}, 3)
    ms["Picasso"], _ = np.median(inside_ms), ms.pop("")
    found = {name: f"{jaccard(call(), clip):.3f}" for name, call in calls.items()} | {"Picasso": f"{scores[best]:.3f}"}
    return [
        [f"{per_um2:g}", name, f"{each / FRAMES:.1f}", f"{each / ms['deeploc-astigmatic']:.1f}×", found.get(name, "")]
        for name, each in ms.items()
    ]


def main():
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    command = [sys.argv[1], Path(__file__).with_name("picasso_peer.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with tempfile.TemporaryDirectory() as folder, subprocess.Popen(command, **pipes) as picasso:
        lite = published_lite(Path(folder))
        rows = [row for per_um2 in (0.011, 0.1, 1.5) for row in compare(per_um2, picasso, Path(folder), lite)]
    print(f"256² frames, one thread, on {machine()}\n")
    print(markdown(["Emitters /µm²", "Localiser", "ms a frame", "Times ours", "Jaccard"], rows))
    with running("demo", "molecules") as rig:
        time.sleep(20)
        status = rig.status()
    print(f"\nLive: {status['fps']:.1f} fps, {status['frames']}, {status['latency_ms']}")


if __name__ == "__main__":
    main()
