"""`rtcontrol track` with default settings on other people's videos, whose right values are known."""

import numpy as np
import pandas as pd
import pytest
from field_videos import changed, diffusion, links_both_ways, matched, steps, tracked
from scipy.spatial import KDTree

from rtcontrol.storage.videos.opening import open_video


@pytest.fixture
def field(data):
    return data / "field/particles"


def with_truth(video):
    table, summary = tracked(video)
    return table, matched(table, pd.read_csv(video.with_suffix(".truth.csv"))), summary


def test_bright_and_dark_colloids_take_no_jumps(field):
    table, _ = tracked(field / "colloids.mp4")
    moves = steps(table)
    assert table.groupby("contrast").size().min() > 8 * table.frame.nunique()
    assert moves.length.max() < 9
    assert diffusion(moves[moves.contrast == "bright"]) == pytest.approx(0.58, rel=0.2)


def test_beads_under_banded_light_give_whole_tracks(field):
    table, _ = tracked(field / "beads_banded_light.mp4")
    lengths = table.groupby("particle").size()
    assert len(lengths) <= 31
    assert (lengths == table.frame.nunique()).sum() >= 25


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [("spots_field_stop.tif", 64, 72), ("latex_field_stop.tif", 170, 300), ("large_holograms.png", 2, 2)],
)
def test_pictures_give_their_counts(field, name, low, high):
    assert low <= len(tracked(field / name)[0]) <= high


def test_packed_droplets_are_found(field):
    table, _ = tracked(field / "droplets.jpg")
    whole = table[
        table[["x", "y"]].apply(lambda at: at.between(14, 497)).all(axis=1)
    ]  # trackpy leaves out those that are cut
    assert len(whole) == pytest.approx(290, rel=0.07)
    assert (whole.contrast == "bright").mean() > 0.95


def test_rods_are_found_once_in_long_tracks(field):
    table, _ = tracked(field / "rods.mp4")
    assert 14 <= (table.frame == 20).sum() <= 19
    assert table.groupby("particle").frame.transform("size").median() > 100


def test_close_pairs_of_molecules_are_two(field):
    table, _ = tracked(field / "molecule_pairs.tif")
    first = KDTree(table[table.frame == 0][["x", "y"]])
    assert first.query_ball_point([(6, 107), (14, 65), (42, 103)], [4.5, 4.5, 2], return_length=True).tolist() == [
        2,
        2,
        1,
    ]


@pytest.mark.parametrize("name", ["side_lobes", "discs", "crystal"])
def test_each_particle_is_found_once_and_in_its_place(field, name):
    table, truth, _ = with_truth(field / f"{name}.tif")
    assert (len(table), (truth.found >= 0).all()) == (len(truth), True)
    assert truth.error.median() < 0.15


def test_a_fast_flow_is_linked(field):
    table, truth, _ = with_truth(field / "flow10.tif")
    assert (truth.groupby("id").found.diff().dropna() == 0).mean() >= 0.995
    assert np.hypot(*steps(table)[["x", "y"]].median()) == pytest.approx(10, abs=0.1)


def test_stuck_and_free_particles_keep_their_tracks(field):
    table, _ = tracked(field / "stuck_and_free.tif")
    each = steps(table).groupby("particle").apply(diffusion, include_groups=False)
    assert len(each) == table.particle.nunique() == 20
    assert each[each > 0.5].mean() == pytest.approx(3.1, rel=0.1)


def test_repeated_frames_are_reported_and_break_no_track(field):
    table, summary = tracked(field / "repeated.tif")
    assert (table.particle.nunique(), "frames repeat" in summary) == (10, True)


@pytest.mark.parametrize(
    "name",
    [
        "field/particles/colloids.mp4",
        "field/particles/beads_banded_light.mp4",
        "field/particles/droplets.jpg",
        "bulk_water",
    ],
)
def test_a_changed_picture_gives_the_same_particles(detector, data, name):
    frames = [frame for frame, _ in zip(open_video(data / name), range(40), strict=False)]
    counts = [changed(detector, frame, seed) for seed, frame in enumerate(frames[::8], 100)]
    shares = {change: np.divide(*sum(each[change] for each in counts)) for change in counts[0]}
    assert max(shares.values()) < 0.05, shares


@pytest.mark.parametrize(
    "name", ["field/particles/colloids.mp4", "field/particles/beads_banded_light.mp4", "bulk_water"]
)
def test_a_video_played_backwards_gives_the_same_links(data, name):
    from rtcontrol import Detector

    frames = [frame for frame, _ in zip(open_video(data / name), range(40), strict=False)]
    assert links_both_ways(Detector(provider="cpu"), frames) >= 0.99
