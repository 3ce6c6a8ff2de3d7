"""Measure a swimmer's speed against laser power and focus offset, on any running rig that is armed.

    python examples/speed_curve.py

It shuttles one swimmer to and fro. A distant target always draws the whole of `particle_power_mw`,
so that setting is the power under test. The rig's settings and pattern are put back at the end.
"""

import argparse
import time
from pathlib import Path

import numpy as np

from rtcontrol import Client


def locate(rig, track):
    seen = rig.call("GET", "/particles")
    for particle in seen["particles"]:
        if particle["id"] == track:
            return seen["time_s"], np.array([particle["x_um"], particle["y_um"]])
    return None


def speed_um_s(rig, seconds):
    """Of the swimmer nearest the middle, over runs towards whichever side is further away."""
    field = np.array(rig.call("GET", "/status")["field_um"])
    distance = duration = 0.0
    give_up_at = time.monotonic() + 10 + 5 * seconds
    while duration < seconds:
        rings = [each for each in rig.call("GET", "/particles")["particles"] if each["class"] == "ring"]
        if not rings or time.monotonic() > give_up_at:
            raise SystemExit("No swimmer stays in view.")
        ring = min(rings, key=lambda each: np.hypot(*(field / 2 - (each["x_um"], each["y_um"]))))
        target = field * (0.9 if ring["x_um"] < field[0] / 2 else 0.1, 0.5)
        rig.call("PUT", "/pattern", {"targets_um": [target.tolist()], "ids": [ring["id"]]})
        time.sleep(0.1)
        first = last = locate(rig, ring["id"])
        while first and last[0] - first[0] < seconds - duration and np.hypot(*(target - last[1])) > 0.15 * field[0]:
            time.sleep(0.02)
            if (now := locate(rig, ring["id"])) is None:
                break
            last = now
        if first:
            distance += np.hypot(*(target - first[1])) - np.hypot(*(target - last[1]))
            duration += last[0] - first[0]
    return distance / duration


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--url", help="by default the service that you are running here")
    parser.add_argument("--powers-mw", type=float, nargs="+", default=[0.05, 0.1, 0.2, 0.4])
    parser.add_argument("--offsets-um", type=float, nargs="+", default=[0.25, 0.5, 0.75, 1.0, 1.25])
    parser.add_argument("--seconds", type=float, default=2, help="for each figure")
    parser.add_argument("--token-file", type=Path, help="of a service on another machine")
    options = parser.parse_args()
    with Client(options.url, options.token_file and options.token_file.read_text()) as rig:
        if rig.call("GET", "/status")["laser"] != "armed":
            raise SystemExit("Arm the laser first: POST /laser/arm.")
        settings, pattern = rig.call("GET", "/settings"), rig.call("GET", "/pattern")
        print("offset_um,power_mw,speed_um_s")
        try:
            for offset in options.offsets_um:
                for power in options.powers_mw:
                    rig.call("PATCH", "/settings", {"focus_offset_um": offset, "particle_power_mw": power})
                    print(f"{offset},{power},{speed_um_s(rig, options.seconds):.2f}", flush=True)
        finally:
            rig.call("PATCH", "/settings", settings)
            rig.call("PUT", "/pattern", pattern)


if __name__ == "__main__":
    main()
