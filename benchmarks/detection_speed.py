"""Detection with all its pre- and post-processing, beside the paper's network alone and trackpy."""

import itertools

import cv2
from peers import locate, machine, median_ms, papers_network

from rtcontrol import Detector
from rtcontrol_drivers.simulated.settings import SimulatedSettings
from rtcontrol_drivers.simulated.world import World
from rtcontrol_models.tables import markdown


def on_frames(find, **rig):
    world = World(SimulatedSettings(seed=0, **rig))
    frames = itertools.cycle([world.expose(n + 1.0).copy() for n in range(7)])
    return lambda: find(next(frames))


def main():
    cv2.setNumThreads(1)
    print(f"The demo rig's frames, 512², on {machine()}\n")
    ours = {threads: f"rtcontrol, {threads} thread{'s' * (threads - 1)}" for threads in (1, 2)}
    calls = {name: on_frames(Detector(provider="cpu", threads=threads)) for threads, name in ours.items()}
    peers = {
        "TinyYOLOv2 at 416², 1 thread": (papers_network(1), 1),
        "TinyYOLOv2 at 416², 2 threads": (papers_network(2), 2),
        "trackpy, sized for the tracers": (on_frames(lambda frame: locate(frame, 15, minmass=2000)), 1),
        "trackpy, sized for the swimmers": (on_frames(lambda frame: locate(frame, 51, minmass=2000)), 1),
    }
    ms = median_ms(calls | {name: call for name, (call, _) in peers.items()}, rounds=7, repeats=7)
    rows = [[name, f"{ms[name]:.2f}", ""] for name in calls]
    rows += [[name, f"{ms[name]:.1f}", f"{ms[name] / ms[ours[threads]]:.1f}×"] for name, (_, threads) in peers.items()]
    print(markdown(["Detector", "ms a frame", "Times ours"], rows), "\n")

    rows, detector = [], Detector(provider="cpu")
    for side, swimmers, tracers in (
        (128, 1, 0),
        (512, 0, 0),
        (512, 50, 50),
        (1024, 36, 24),
        (2048, 9, 6),
        (2048, 500, 500),
    ):
        call = on_frames(detector, width_px=side, height_px=side, swimmers=swimmers, tracers=tracers)
        rows.append([f"{side}²", str(swimmers + tracers), f"{median_ms({'': call}, 2, 7)['']:.2f}"])
    print(markdown(["Frame", "Particles", "ms, 1 thread"], rows))


if __name__ == "__main__":
    main()
