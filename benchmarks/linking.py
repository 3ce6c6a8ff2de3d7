"""The linker beside trackpy and LapTrack, whose parameters are tuned against the truth, and its time for a particle."""

import itertools
import time
import warnings

import networkx
import numpy as np
import pandas as pd
import trackpy
from laptrack import LapTrack
from motions import MOTIONS, as_detections, link, linked_share, simulate
from peers import machine
from trackpy import predict

from rtcontrol.analyses.particles.linking import Linker
from rtcontrol_models.tables import markdown

SIDE_PX, TUNING_SEED, TUNING_FRAMES, SEEDS = 512, 0, 16, (1, 2, 3)
RANGES = (0.15, 0.2, 0.3, 0.4, 0.55, 0.75)  # in spacings; beyond these, trackpy's subnetworks take minutes


def predictor_for(name, span, motion):
    """Each starts from the true flow, which trackpy cannot find by itself."""
    places = SIDE_PX * np.array(list(itertools.product(np.linspace(0, 1, 33), repeat=2)))
    flow, common = motion.speed * motion.flow(places / SIDE_PX), {"span": span, "pos_columns": ["x", "y"]}
    if name == "nearest":
        return predict.NearestVelocityPredict(places, flow, **common)
    if name == "drift":
        return predict.DriftPredict(flow.mean(axis=0), **common)
    if name == "channel":
        profile = np.column_stack([places[:33, 1], flow[:33, 0]])
        return predict.ChannelPredict(motion.spacing, minsamples=3, initial_profile_guess=profile, **common)
    return predict.NullPredict()


def by_trackpy(frames, motion, range_px, predictor, span=1, memory=0, adaptive=True):
    tables = [pd.DataFrame({"x": each[:, 0], "y": each[:, 1], "frame": n}) for n, each in enumerate(frames)]
    options = {"memory": memory, "pos_columns": ["x", "y"]}
    if adaptive:
        options |= {"adaptive_stop": 0.5, "adaptive_step": 0.9}
    try:
        linked = predictor_for(predictor, span, motion).link_df_iter(tables, range_px, **options)
        return [each.particle.to_numpy() for each in linked]
    except trackpy.SubnetOversizeException:
        return [np.full(len(each), n) for n, each in enumerate(frames)]  # no links at all


def by_laptrack(frames, motion, range_px, gap_frames=0):
    gaps = {"gap_closing_cutoff": gap_frames > 0 and range_px**2, "gap_closing_max_frame_count": gap_frames}
    graph = LapTrack(cutoff=range_px**2, **gaps).predict(list(frames))
    ids = [np.zeros(len(each), int) for each in frames]
    for track, nodes in enumerate(networkx.weakly_connected_components(graph)):
        for frame, row in nodes:
            ids[frame][row] = track
    return ids


def share(linker, motion, seeds, frames=40, **options):
    movies = (zip(*simulate(motion, seed, frames, SIDE_PX), strict=True) for seed in seeds)
    return np.mean([linked_share(truth, linker(places, motion, **options)) for truth, places in movies])


def tuned(linker, motion, stages):
    """Each stage tries all combinations of its values, on top of the best options so far."""
    best, best_share = {}, -1
    for stage in stages:
        for options in [best | dict(zip(stage, each, strict=True)) for each in itertools.product(*stage.values())]:
            if (found := share(linker, motion, [TUNING_SEED], TUNING_FRAMES, **options)) > best_share:
                best, best_share = options, found
    return best


def compare(name, motion):
    ranges = [round(each * motion.spacing, 1) for each in RANGES]
    predictors = ["none", "nearest"] + ["drift", "channel"] * (motion.speed > 0)
    later = [{"span": [2, 4]}, {"range_px": ranges}, {"memory": [1, 3]}, {"adaptive": [False]}]
    peers = {
        by_trackpy: [{"predictor": predictors, "range_px": ranges[1::2]}, *later],
        by_laptrack: [{"range_px": [*ranges, motion.spacing, 1.4 * motion.spacing]}, {"gap_frames": [1, 2]}],
    }
    row = [name, f"{share(lambda frames, _: link(frames, SIDE_PX), motion, SEEDS):.2%}"]
    for linker, stages in peers.items():
        options = tuned(linker, motion, stages)
        format_scales = ", ".join(f"{key} {value}" for key, value in options.items())
        row += [f"{share(linker, motion, SEEDS, **options):.2%}", format_scales]
    return row


def microseconds_a_particle(count, frames=8):
    """In the first frame's pair, where the flow is unknown, and then in the median frame."""
    motion = MOTIONS["uniform flow of 12 px"]
    side = round(motion.spacing * count**0.5)
    linker, times = Linker(1, (side, side)), []
    for _, places in simulate(motion, 1, frames, side):
        found, start = as_detections(places), time.process_time()
        linker.link(found)
        times.append(1e6 * (time.process_time() - start) / len(places))
    return [f"{count:,}", f"{times[1]:.1f}", f"{np.median(times[2:]):.1f}"]


def main():
    trackpy.quiet()
    warnings.filterwarnings("ignore", module="trackpy")
    rows = [compare(name, motion) for name, motion in MOTIONS.items()]
    print(f"True steps that keep their id, in {len(SEEDS)} movies that the tuning did not see\n")
    print(markdown(["Motion", "Ours", "trackpy", "Its parameters", "LapTrack", "Its parameters"], rows))
    print(f"\nOur time in a uniform flow, on one thread of {machine()}\n")
    rows = [microseconds_a_particle(count) for count in (1_000, 10_000, 100_000)]
    print(markdown(["Particles a frame", "µs each, first link", "µs each, later"], rows))


if __name__ == "__main__":
    main()
