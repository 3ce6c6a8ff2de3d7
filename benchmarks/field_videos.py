"""`rtcontrol track` with default settings on other people's videos, and how its answers change with the picture.

The argument is the folder of public data that the tests read.
"""

import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from rtcontrol import Detector
from rtcontrol.analyses.particles.analyzer import ParticleSettings
from rtcontrol.analyses.particles.file_job import Tracking, track
from rtcontrol.analyses.particles.linking import Linker
from rtcontrol.runtime.file_runner import run_file
from rtcontrol.storage.videos.opening import open_video
from rtcontrol_models.tables import markdown

MARGIN_PX = 32


def tracked(video):
    with tempfile.TemporaryDirectory() as folder:
        summary = run_file(Tracking(ParticleSettings(provider="cpu"), None, 3), video, [Path(folder) / "a.csv", None])
        return pd.read_csv(Path(folder) / "a.csv"), summary


def steps(table):
    """Between consecutive rows of a track."""
    change = table.groupby("particle")[["frame", "x", "y"]].diff().dropna()
    return change.assign(length=np.hypot(change.x, change.y), particle=table.particle, contrast=table.contrast)


def diffusion(moves):
    """In px² a frame."""
    return (moves.length[moves.frame == 1] ** 2).mean() / 4


def matched(table, truth):
    """The truth's rows, with the id of the detection within 3 px of each, or −1, and its distance."""
    parts = []
    for frame, true in truth.groupby("frame"):
        own = table[table.frame == frame]
        error, nearest = KDTree(own[["x", "y"]]).query(true[["x", "y"]])
        parts.append(true.assign(found=np.where(error < 3, own.particle.to_numpy()[nearest], -1), error=error))
    return pd.concat(parts)


def format_scales(video):
    table, summary = tracked(video)
    frames, lengths, moves = table.frame.max() + 1, table.groupby("particle").size(), steps(table)
    said = [f"{len(table) / frames:.1f} a frame ({(table.contrast == 'dark').mean():.0%} dark)"]
    if frames > 1:
        said += [f"{len(lengths)} tracks, {(lengths == frames).sum()} whole, median {lengths.median():g} of {frames}"]
        said += [f"longest step {moves.length.max():.1f}", f"D {diffusion(moves[moves.contrast == 'bright']):.2f}"]
    if (truth := video.with_suffix(".truth.csv")).exists():
        rows = matched(table, pd.read_csv(truth))
        hits = rows[rows.found >= 0]
        said += [f"recall {len(hits) / len(rows):.3f}, precision {len(hits) / len(table):.3f}"]
        said += [f"median error {hits.error.median():.3f}"]
    return "; ".join(said + [line[:40] for line in summary.splitlines() if line.startswith("Warning")])


def variations(frame, rng):
    """For each change of the picture: the new frame, the map back to the old pixels, and which of those it shows."""
    height, width = frame.shape
    middle, radius = rng.uniform(0.45, 0.55, 2) * (width, height), 0.44 * min(height, width)
    left, top = rng.integers(5, min(height, width) // 6, 2)
    lit = np.hypot(*(np.indices(frame.shape)[::-1] - middle[:, None, None])) < radius

    def inside(points, low=(0, 0)):
        return ((points > np.add(low, MARGIN_PX)) & (points < np.subtract((width, height), MARGIN_PX))).all(axis=1)

    def same(points):
        return points

    return {
        "field stop": (frame * lit, same, lambda points: np.hypot(*(points - middle).T) < radius - MARGIN_PX),
        "crop": (frame[top:, left:], lambda points: points + np.array([left, top]), lambda at: inside(at, (left, top))),
        "negative": (frame.max() - frame, same, inside),
        "flip": (frame[:, ::-1], lambda points: points * (-1, 1) + (width - 1, 0), inside),
        "enlargement": (
            cv2.resize(frame, None, fx=3, fy=3, interpolation=cv2.INTER_CUBIC),
            lambda points: (points + 0.5) / 3 - 0.5,
            inside,
        ),
    }


def changed(detector, frame, seed):
    """For each variation: the detections of either picture that the other lacks nearby, and all of them."""
    found, counts = detector(frame), {}
    before, tolerance = found.centres, max(3, np.median(found.radii) / 2)
    for name, (picture, back, shown) in variations(frame, np.random.default_rng(seed)).items():
        after = back(detector(picture).centres)
        alone = [KDTree(b).query(a[shown(a)])[0] > tolerance for a, b in ((before, after), (after, before))]
        counts[name] = np.array([sum(map(np.sum, alone)), sum(map(len, alone))])
    return counts


def links_both_ways(detector, frames):
    """The share of the links that are the same when the video is played backwards."""
    found = [each.found for each in track(frames, detector, Linker(len(detector.classes), frames[0].shape))]
    links = []
    for order in (range(len(found)), range(len(found) - 1, -1, -1)):
        linker, last, pairs = Linker(len(detector.classes), frames[0].shape), {}, set()
        linker.prepare([found[n] for n in order[: Linker.FIRST_FRAMES]], range(Linker.FIRST_FRAMES))
        for n in order:
            for row, particle in enumerate(linker.link(found[n]).ids):
                pairs |= {frozenset([last[particle], (n, row)])} if particle in last else set()
                last[particle] = n, row
        links.append(pairs)
    return 2 * len(links[0] & links[1]) / sum(map(len, links))


def real_videos(data):
    names = "colloids.mp4", "beads_banded_light.mp4", "rods.mp4", "droplets.jpg", "molecule_pairs.tif"
    return [*(data / "field/particles" / name for name in names), data / "bulk_water", data / "brightfield"]


def main(data):
    videos = sorted(path for path in (data / "field/particles").iterdir() if path.suffix != ".csv")
    print(
        markdown(["Video", "Gives"], [[video.name, format_scales(video)] for video in [*videos, data / "brightfield"]])
    )
    rows = []
    for video in real_videos(data):
        frames = [frame for frame, _ in zip(open_video(video), range(40), strict=False)]
        counts = [changed(Detector(provider="cpu"), frame, seed) for seed, frame in enumerate(frames[::10])]
        shares = [np.divide(*sum(each[name] for each in counts)) for name in counts[0]]
        same = f"{links_both_ways(Detector(provider='cpu'), frames):.1%}" if len(frames) > 10 else ""
        rows.append([video.name, *(f"{share:.1%}" for share in shares), same])
    print("\n" + markdown(["Detections changed by", *counts[0], "Same links backwards"], rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
