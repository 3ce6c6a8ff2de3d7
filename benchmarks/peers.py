"""What the benchmarks compare against: the paper's network at full width, and trackpy."""

import itertools
import platform
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import psutil
import trackpy

from rtcontrol.analyses.particles.detector import Detections
from rtcontrol.inference.session import Model
from rtcontrol_models.particles.recipe import load_recipe
from rtcontrol_models.particles.scoring import score
from rtcontrol_models.particles.training import Training


def machine():
    return f"{psutil.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"


def median_ms(calls, rounds, repeats=1):
    """For each named call. They take turns, so that a change in the machine's load falls on all alike."""
    times = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            call()
            for _ in range(repeats):
                start = time.perf_counter()
                call()
                times[name].append(1000 * (time.perf_counter() - start))
    return {name: float(np.median(each)) for name, each in times.items()}


def papers_network(threads):
    """One pass of full TinyYOLOv2 at 416², with nothing before or after. Its time does not depend on its weights."""
    with tempfile.TemporaryDirectory() as folder:
        Training(*load_recipe("tinyyolov2-full")).export(Path(folder) / "full.onnx")
        model = Model(str(Path(folder) / "full.onnx"), "particles", "cpu", threads)
    image = np.random.default_rng(0).standard_normal((1, 1, 416, 416), np.float32)
    return lambda: model.run(image)


def locate(frame, diameter, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it warns of every frame without features
        return trackpy.locate(frame, diameter, **options)


def _as_detections(table):
    blank = np.full(len(table), np.nan)
    return Detections(table[["x", "y"]].to_numpy(float), np.zeros(len(table), int), *[blank] * 6)


def tuned_trackpy(scenes, classes):
    """A finder with the diameter, smoothing and least mass that do best on these scenes, given the truth."""
    best = (-np.inf, None)
    for diameter, noise_size in itertools.product((9, 13, 19, 27, 39, 53), (1, 2, 4, 8)):
        if 3 * noise_size > diameter:
            continue
        options = {"diameter": diameter, "noise_size": noise_size, "separation": 0.7 * diameter}
        tables = [locate(scene.frame, **options) for scene in scenes]
        masses = np.sort(np.concatenate([table.mass for table in tables]))[::-1]
        count = sum(len(scene.labels) for scene in scenes)
        for kept in {min(len(masses), round(share * count)) for share in (0.3, 0.5, 0.7, 0.85, 1, 1.15)} - {0}:
            minmass = np.append(masses, 0)[kept - 1 : kept + 1].mean()
            found = (_as_detections(table[table.mass > minmass]) for table in tables)
            result = score(lambda _, found=found: next(found), scenes, classes)
            merit = np.nan_to_num(result.recall * result.precision - 0.02 * result.rmse_px(), nan=-1)
            best = max(best, (merit, options | {"minmass": minmass}), key=lambda each: each[0])
    return lambda frame: _as_detections(locate(frame, **best[1]))
