"""Merging, drift, resolution and the picture, on tables of molecules."""

import numpy as np
import pytest
from scipy.io import loadmat

from rtcontrol import InputError
from rtcontrol.analyses.molecules import blinks, drift, rendering
from rtcontrol.analyses.molecules.resolution import resolution_nm
from rtcontrol.interfaces.molecule_table import WITH_FRAMES


def table_of(frames, places_um, error_um=0.01):
    table, places_um = np.ones(len(frames), WITH_FRAMES), np.asarray(places_um)
    table["frame"], table["position_um"], table["error_um"] = frames, places_um[:, :2], error_um
    table["z_um"], table["error_z_um"] = (places_um[:, 2], 2 * error_um) if places_um.shape[1] > 2 else (np.nan, np.nan)
    return table


def sites(count, error_um, rng, dyes=3000):
    places = rng.uniform(0, (8, 8, 0.3), (dyes, 3))[rng.integers(dyes, size=count)]
    return table_of(
        np.sort(rng.integers(5000, size=count)), places + rng.normal(0, error_um, (count, 3)) * (1, 1, 2), error_um
    )


def test_a_blink_becomes_one_row_and_its_neighbours_stay_apart():
    places = [[1, 1, 0], [1.1, 1, 0], [1.01, 1, 0.02], [1, 1, 0.4], [1.02, 1, 0.01], [1, 1, 0]]
    merged = blinks.merge(table_of([0, 0, 1, 1, 3, 9], places))
    assert (merged["frame"].tolist(), merged["detections"].tolist(), merged["photons"][0]) == (
        [0, 0, 1, 9],
        [3, 1, 1, 1],
        3,
    )
    assert (*merged["position_um"][0], merged["z_um"][0], merged["error_um"][0, 0]) == pytest.approx(
        (1.01, 1, 0.01, 0.01 / 3**0.5)
    )


def wander_um(frames):
    t = frames / frames.max()
    return np.column_stack([0.6 * t**2, 0.15 * np.sin(4 * t), 0.12 * t])


def test_drift_is_recovered_in_three_dimensions():
    table = sites(40_000, 0.01, np.random.default_rng(0))
    added = wander_um(table["frame"])
    table["position_um"] += added[:, :2]
    table["z_um"] += added[:, 2]
    assert (drift.estimate(table).at(table["frame"]) - added).std(axis=0).max() < 0.003


def test_drift_added_to_real_nuclear_pores_is_recovered_within_10_nm(data):
    real = loadmat(data / "nuclear_pores/sampledata_npc.mat", simplify_cells=True)["data"]
    order = np.argsort(real["t"], kind="stable")
    table = table_of(
        np.unique(real["t"][order], return_inverse=True)[1], np.column_stack([real["x"], real["y"]])[order] / 1000
    )
    own = drift.estimate(blinks.merge(table)).at(table["frame"])[:, :2]
    added = wander_um(table["frame"])[:, :2]
    table["position_um"] += added
    misses = drift.estimate(blinks.merge(table)).at(table["frame"])[:, :2] - own - added
    print(np.ptp(own, axis=0), np.hypot(*(misses - misses.mean(axis=0)).T).max(), np.hypot(*misses.std(axis=0)))
    assert np.hypot(*(misses - misses.mean(axis=0)).T).max() < 0.010


def test_without_a_structure_there_is_no_drift_and_no_resolution():
    rng = np.random.default_rng(0)
    table = table_of(np.arange(20_000) // 10, rng.uniform(0, 20, (20_000, 2)))
    for part, cause in (
        (table, "no structure in common"),
        (table[:50], "from 50 blinks"),
        (table[:0], "from 0 blinks"),
    ):
        with pytest.raises(InputError, match=cause):
            drift.estimate(part)
        assert resolution_nm(part) is None


@pytest.mark.parametrize("error_um", [0.005, 0.02])
def test_the_resolution_of_points_is_the_closed_forms(error_um):
    """With n localisations of each point in each half, FRC = 1 / (1 + exp(4π²σ²q²) / n)."""
    expected_nm = 2000 * np.pi * error_um / np.sqrt(np.log(6 * 10))
    assert resolution_nm(sites(60_000, error_um, np.random.default_rng(0))) == pytest.approx(expected_nm, rel=0.05)


def test_a_molecule_is_drawn_where_it_is_in_the_colour_of_its_depth():
    picture = rendering.render(
        table_of([0, 0], [[0.105, 0.205, -0.2], [0.405, 0.105, 0.2]]), (0.0, 0.0), 0.01, (30, 50), (-0.2, 0.2)
    )
    assert (picture[20, 10].argmax(), picture[10, 40].argmax(), picture[20, 10].max() > 240, picture[5, 5].max()) == (
        0,
        2,
        True,
        0,
    )
