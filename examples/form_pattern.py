"""Form a grid on the running rig, and plot how the error falls. Start `rtcontrol demo` first."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.spatial.distance import cdist

from rtcontrol import Client

with Client() as rig, rig.armed():
    rig.set_pattern(shape="grid", count=9, spacing_um=5)
    updates = list(rig.stream(seconds=4))
    print(f"Settled to {1000 * rig.wait_until_settled()['rms_error_um']:.0f} nm")

times_s, errors_nm = [], []
for update in updates:
    swimmers = update.particles[update.particles["class"] == "ring"]
    distances_um = cdist(update.targets_um, swimmers["position_um"]).min(axis=1)
    times_s.append(update.time_s - updates[0].time_s)
    errors_nm.append(1000 * np.sqrt(np.mean(distances_um**2)))

plt.semilogy(times_s, errors_nm)
plt.gca().set(xlabel="time (s)", ylabel="RMS distance to the nearest swimmer (nm)")
plt.savefig("error.png")
