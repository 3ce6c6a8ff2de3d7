"""Picasso's identification and MLE fit. It runs in Picasso's own environment, and answers each line of its input."""

import sys
import time

import numpy as np
from picasso import gaussmle, localize

CAMERA = {"Baseline": 100, "Sensitivity": 0.5, "Gain": 1, "Qe": 1}


def can_be_fitted(spot):
    """Picasso's fit fails for some spots on a structured background."""
    try:
        gaussmle.gaussmle(spot[None], 0.001, 100, "sigmaxy")
    except ZeroDivisionError:
        return False
    return True


def find(movie, gradient, box):
    found = localize.identify(movie, gradient, box, threaded=False, return_info=False)
    if not len(found):
        return np.zeros((0, 3))
    spots = localize.get_spots(movie, found, box, CAMERA)
    try:
        fits = gaussmle.gaussmle(spots, 0.001, 100, "sigmaxy")
    except ZeroDivisionError:
        is_kept = np.array([can_be_fitted(spot) for spot in spots])
        found, fits = found[is_kept].reset_index(drop=True), gaussmle.gaussmle(spots[is_kept], 0.001, 100, "sigmaxy")
    return gaussmle.locs_from_fits(found, *fits, box)[["frame", "x", "y"]].to_numpy(float)


for line in sys.stdin:
    path, gradient, box = line.rstrip("\n").rsplit(" ", 2)
    frames = np.load(path)
    began_s = time.perf_counter()
    rows = find(frames, float(gradient), int(box))
    took_s = time.perf_counter() - began_s
    np.save(path.replace(".npy", "-found.npy"), rows)
    print(took_s, flush=True)
