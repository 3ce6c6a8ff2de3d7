"""Merge the localisations of a molecule that stays on for several frames."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree

from rtcontrol.interfaces.arrays import Array

_CHUNK_ROWS = 200_000
_DARK_FRAMES = 1  # dark frames allowed within one blink
_WITHIN_ERRORS = 3.7  # distance in standard errors; in 2D, 1 in 1,000 true pairs is further apart
_MIN_ERROR_UM, _MAX_DISTANCE_UM = 0.005, 0.15


def merge(table: Array) -> Array:
    """One row per blink, at its first frame. Positions are inverse-variance means, and photons are summed."""
    if not len(table):
        return table
    blink = link(table)
    first = np.unique(blink, return_index=True)[1]
    merged = table[first]
    merged["detections"], merged["photons"] = (np.bincount(blink, table[name]) for name in ("detections", "photons"))
    for name in ("background", "width_um", "confidence"):
        merged[name] = np.bincount(blink, table[name] * table["photons"]) / merged["photons"]
    positions, errors = (
        np.column_stack([table[a], table[b]]) for a, b in (("position_um", "z_um"), ("error_um", "error_z_um"))
    )
    weights = np.array([np.bincount(blink, column) for column in errors.T**-2.0])
    means = np.array([np.bincount(blink, column) for column in positions.T * errors.T**-2.0]) / weights
    merged["position_um"], merged["z_um"] = means[:2].T, means[2]
    merged["error_um"], merged["error_z_um"] = weights[:2].T ** -0.5, weights[2] ** -0.5
    return np.asarray(merged[np.argsort(first)])


def link(table: Array, min_error_um: float = _MIN_ERROR_UM) -> Array:
    """The number of the blink that each row belongs to. The table must be sorted by frame."""
    parts = []
    for start in range(0, len(table), _CHUNK_ROWS):  # all pairs of a long movie would not fit in memory
        last_frame = table["frame"][start : start + _CHUNK_ROWS][-1] + _DARK_FRAMES + 1
        pairs, distance2 = _near_pairs(
            table[start : np.searchsorted(table["frame"], last_frame, "right")], min_error_um
        )
        is_own = pairs[:, 0] < _CHUNK_ROWS
        parts.append((start + pairs[is_own], distance2[is_own]))
    (earlier, later), distance2 = (
        np.concatenate([part[0] for part in parts]).T,
        np.concatenate([part[1] for part in parts]),
    )
    links = np.lexsort((distance2, table["frame"][later] - table["frame"][earlier]))
    for end in (earlier, later):  # keep one link in each direction: the closest in time, then in space
        links = links[np.sort(np.unique(end[links], return_index=True)[1])]
    graph = coo_array((np.ones(len(links), bool), (earlier[links], later[links])), (len(table), len(table)))
    return np.asarray(connected_components(graph, directed=False)[1])


def _near_pairs(table: Array, min_error_um: float) -> tuple[Array, Array]:
    """The pairs of rows that may be one molecule, and their squared distances in standard errors."""
    scaled = np.column_stack([table["position_um"] / _MAX_DISTANCE_UM, table["frame"] / (_DARK_FRAMES + 1.5)])
    pairs = cKDTree(scaled, balanced_tree=False).query_pairs(1, p=np.inf, output_type="ndarray")
    a, b = table[pairs[:, 0]], table[pairs[:, 1]]
    variances = a["error_um"] ** 2 + b["error_um"] ** 2 + min_error_um**2
    distance2 = ((a["position_um"] - b["position_um"]) ** 2 / variances).sum(axis=1)
    limit_z = _WITHIN_ERRORS * np.sqrt(a["error_z_um"] ** 2 + b["error_z_um"] ** 2 + min_error_um**2)
    is_near = (b["frame"] > a["frame"]) & (distance2 < _WITHIN_ERRORS**2) & ~(np.abs(a["z_um"] - b["z_um"]) > limit_z)
    return pairs[is_near], distance2[is_near]
