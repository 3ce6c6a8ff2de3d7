"""Merging, drift, resolution and the picture, on tables of molecules."""

import contextlib

import numpy as np
import pytest
from scipy.io import loadmat

from rtcontrol import InputError
from rtcontrol.analyses.molecules import blinks, drift, fiducials, rendering
from rtcontrol.analyses.molecules.live_picture import LivePicture
from rtcontrol.analyses.molecules.resolution import precision_nm, resolution_nm
from rtcontrol.interfaces.messages import Window
from rtcontrol.interfaces.molecule_table import COLUMNS, WITH_FRAMES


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
    own = drift.estimate(table).at(table["frame"])[:, :2]
    added = wander_um(table["frame"])[:, :2]
    table["position_um"] += added
    misses = drift.estimate(table).at(table["frame"])[:, :2] - own - added
    print(np.ptp(own, axis=0), np.hypot(*(misses - misses.mean(axis=0)).T).max(), np.hypot(*misses.std(axis=0)))
    assert np.hypot(*(misses - misses.mean(axis=0)).T).max() < 0.010


def moved(table, shifts_um):
    table = table.copy()
    table["position_um"] += shifts_um[:, :2]
    table["z_um"] += shifts_um[:, 2]
    return table


def errors_nm(table, added_um):
    errors = drift.estimate(table).at(table["frame"]) - added_um
    return 1000 * np.hypot(*(errors - np.median(errors, axis=0))[:, :2].T)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("count", "dyes"), [(150, 2000), (400, 200), (1500, 3000), (1500, 100)])
def test_no_drift_is_invented_for_a_still_sample(count, dyes, seed):
    """Each dye also blinks three times within a short time, which a wrong drift could line up with another's."""
    rng = np.random.default_rng(seed)
    table = sites(count, 0.01, rng, dyes).repeat(3)
    table["frame"] += rng.integers(60, size=len(table))
    table["position_um"] += rng.normal(0, 0.01, (len(table), 2))
    with contextlib.suppress(InputError):
        assert drift.estimate(np.sort(table, order="frame")) is None


@pytest.mark.parametrize(
    "jumps", [{2500: (0.2, 0, 0)}, {700: (1.5, -2, 0)}, {1000: (0, 0.15, 0), 1300: (0, -0.15, 0), 4000: (0.08, 0, 0)}]
)
def test_jumps_are_followed(jumps):
    table = sites(6000, 0.008, np.random.default_rng(1), 300)
    added = 0.2 * wander_um(table["frame"]) + sum(np.outer(table["frame"] >= at, step) for at, step in jumps.items())
    errors = errors_nm(moved(table, added), added)
    assert (np.median(errors) < 3, np.mean(errors > 20) < 0.005) == (True, True)


def with_beads(table, shifts_um, rng, count):
    """`shifts_um` has a row for each frame."""
    frames = np.arange(len(shifts_um)).repeat(count)
    beads = np.tile(rng.uniform(0, (8, 8, 0), (count, 3)), (len(shifts_um), 1)) + shifts_um[frames]
    beads = table_of(frames, beads + rng.normal(0, 0.002, beads.shape), 0.002)
    return np.sort(np.concatenate([table, beads]), order="frame")


@pytest.mark.parametrize("count", [1, 3])
def test_fiducials_give_a_random_walk_with_a_jump_where_no_molecule_blinks_twice(count):
    rng = np.random.default_rng(2)
    added = rng.normal(0, 0.001, (5000, 3)).cumsum(axis=0) + np.outer(np.arange(5000) > 3000, (0.4, 0, 0))
    molecules = sites(1000, 0.01, rng, 10**6)
    table = with_beads(moved(molecules, added[molecules["frame"]]), added, rng, count)
    assert np.sum(fiducials.find(table) >= 0) == pytest.approx(5000 * count, abs=5)
    assert np.quantile(errors_nm(table, added[table["frame"]]), 0.999) < 8


def test_a_loose_bead_does_not_move_a_still_sample():
    rng = np.random.default_rng(3)
    table = with_beads(sites(2000, 0.01, rng, 300), wander_um(np.arange(5000)), rng, 1)
    assert drift.estimate(table) is None


@pytest.mark.parametrize("speed", [0, 0.5])
def test_the_live_picture_is_corrected_for_drift(speed):
    table, picture = sites(30_000, 0.008, np.random.default_rng(4), 500), LivePicture()
    added = speed * (wander_um(table["frame"]) + np.outer(table["frame"] >= 3000, (0, 0.4, 0)))
    for rows in np.split(moved(table, added), np.searchsorted(table["frame"], np.arange(1, 5000))):
        picture.add(rows[list(COLUMNS.names)], 0.02)
    assert picture.drift.shift_um == pytest.approx(added[-300], abs=0.02 if speed else 1e-9)
    assert picture.resolution_nm < 1.25 * resolution_nm(table)
    assert picture.render(Window(0, 0, 8, 200, 200)).any()


@pytest.mark.parametrize("error_um", [0.004, 0.02])
def test_nena_gives_the_true_precision_among_other_molecules(error_um):
    rng = np.random.default_rng(5)
    table = sites(20_000, 0, rng).repeat(2)
    table["frame"] += np.tile([0, 1], 20_000) * rng.integers(1, 3, 40_000)
    table["position_um"] += rng.normal(0, error_um, (40_000, 2))
    table["error_um"] = 0.7 * error_um  # the stated errors are only where the fit starts
    assert precision_nm(np.sort(table, order="frame")) == pytest.approx(1000 * error_um, rel=0.05)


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
        [table_of([0, 0], [[0.105, 0.205, -0.2], [0.405, 0.105, 0.2]])], (0.0, 0.0), 0.01, (30, 50), (-0.2, 0.2)
    )
    assert (picture[20, 10].argmax(), picture[10, 40].argmax(), picture[20, 10].max() > 240, picture[5, 5].max()) == (
        0,
        2,
        True,
        0,
    )
