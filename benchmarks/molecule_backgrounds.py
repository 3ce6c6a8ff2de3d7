"""Localisation on the backgrounds of cells, beside Picasso. Give the Python of an environment with `picassosr`."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile

from rtcontrol.analyses.molecules.settings import MoleculeSettings
from rtcontrol.interfaces import molecule_table
from rtcontrol.physics.psf.kinds import NAMED
from rtcontrol_models.molecules import backgrounds, evaluation, test_scenes
from rtcontrol_models.tables import markdown

FIELD = Path(__file__).parents[2] / "shared/data/field/molecules"
SIDE, BOXES, GRADIENTS = 128, (5, 7), (16_000, 8000, 5600, 4000, 2800, 2000, 1400, 1000, 700, 500)  # Picasso's


def cases():
    """The name, the movie, its background in photons, and whether each frame is analysed alone."""
    rng = np.random.default_rng(73)
    kinds = {
        "Flat": np.zeros((SIDE, SIDE)),
        "A cell's edge": 200 * backgrounds.cell_body(rng, SIDE, 1.5),
        "Fibres": 150 * backgrounds.fibres(rng, SIDE, 1.5),
        "Granules": 200 * backgrounds.granules(rng, SIDE, 2.2),
        "Haze": 600 * backgrounds.haze(rng, SIDE, 8),
    }
    for name, image in kinds.items():
        yield name, (clip := test_scenes.blinking_movie(15 + image, rng, count=15)), 15 + image, False
    yield "Haze, single frames", clip, 15 + kinds["Haze"], True
    for name in ("cell_edge", "fibres", "emccd_haze") if FIELD.is_dir() else ():
        truth = [
            rows.assign(z=0)[["x", "y", "z", "photons"]].to_numpy()
            for _, rows in pd.read_csv(FIELD / f"{name}.truth.csv").groupby("frame")
        ]
        yield f"{name}.tif", test_scenes.Movie(tifffile.imread(FIELD / f"{name}.tif"), truth, (0, 0)), None, False


def scored(tables, clip):
    score = evaluation.Score()
    for table, truth in zip(tables, clip.truth, strict=True):
        score.add(table, truth, 100)
    errors_nm = np.hypot(*np.concatenate(score.errors_nm)[:, :2].T)
    return score.jaccard, np.median(errors_nm) if len(errors_nm) else np.nan


def bound_nm(clip, background):
    """The median distance error of an ideal estimator, for isolated molecules."""
    errors, rng = [], np.random.default_rng(0)
    for molecule in np.concatenate(clip.truth):
        one = clip._replace(truth=[molecule[None]])
        variances = test_scenes.bound(NAMED["ordinary"], one, background[round(molecule[1]), round(molecule[0])])[0, :2]
        errors.append(np.hypot(*rng.normal(0, np.sqrt(variances), (50, 2)).T))
    return 100 * np.median(errors)


def picassos(peer, folder, frames, clip):
    """With the best of its settings for this movie."""
    np.save(folder / "movie.npy", frames)
    scores = []
    for box in BOXES:
        best = 0
        for gradient in GRADIENTS:
            print(folder / "movie.npy", gradient, box, file=peer.stdin, flush=True)
            peer.stdout.readline()
            rows = np.nan_to_num(np.load(folder / "movie-found.npy"))
            table = np.zeros(len(rows), molecule_table.COLUMNS)
            table["position_um"], table["z_um"] = rows[:, 1:] / 10, np.nan
            scores.append(scored([table[rows[:, 0] == frame] for frame in range(len(frames))], clip))
            if scores[-1][0] < best - 0.005 or best == scores[-1][0] > 0.9:  # lower thresholds only add noise
                break
            best = max(best, scores[-1][0])
    return max(scores)


def main():
    command, rows = [sys.argv[1], Path(__file__).with_name("picasso_peer.py")], []
    settings = MoleculeSettings(provider="cpu")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with tempfile.TemporaryDirectory() as folder, subprocess.Popen(command, **pipes) as peer:
        for name, clip, background, singly in cases():
            parts = clip.frames[:, None] if singly else [clip.frames]
            scores = [scored([table for part in parts for table in evaluation.localise(settings, part)], clip)]
            median = np.median(clip.frames, axis=0)
            levelled = (clip.frames - median + median.mean()).clip(100).astype(np.uint16)
            scores += [picassos(peer, Path(folder), each, clip) for each in (clip.frames, levelled)[: 2 - singly]]
            bound = "" if background is None else f"{bound_nm(clip, background):.1f}"
            rows.append([name, bound, *(f"{jaccard:.3f} / {nm:.1f}" for jaccard, nm in scores), *[""] * singly])
            print(*rows[-1], file=sys.stderr, flush=True)
    print(markdown(["Background", "Bound nm", "Ours", "Picasso", "Picasso after a temporal median"], rows))
    print("\nJaccard index / median error in nm.")


if __name__ == "__main__":
    main()
