"""Sweep the noise of the Vicsek rule on the running rig, record each run, and measure how well the swimmers align."""

import time

import numpy as np

from rtcontrol import Client, Recording

with Client() as rig, rig.armed():
    for noise in (0.05, 0.4, 1.0):
        rig.set_rule("vicsek", parameters={"noise": noise, "radius_um": 30})
        with rig.recording(note=f"Vicsek, noise {noise}", every=20) as folder:
            time.sleep(3)

        tracks = Recording(folder).tracks().query("`class` == 'ring'")
        places = tracks.assign(tick=tracks.time_s // 0.25).pivot_table(["x_um", "y_um"], "tick", "particle")
        headings = np.arctan2(places.y_um.diff(), places.x_um.diff())
        order = np.hypot(np.cos(headings).mean(axis=1), np.sin(headings).mean(axis=1)).mean()
        print(f"noise {noise}: order {order:.2f}, in {folder}")
    rig.set_rule()
