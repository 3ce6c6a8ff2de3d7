"""Measure the tracers' diffusion in a recording with trackpy: python examples/analyse_recording.py DIR"""

import sys

import numpy as np
import trackpy

from rtcontrol import Recording

recording = Recording(sys.argv[1])
tracers = trackpy.filter_stubs(recording.tracks().query("`class` == 'spot'"), 25)
msd = trackpy.emsd(tracers, mpp=recording.pixel_size_um, fps=recording.fps, max_lagtime=5)
slope, _ = np.polyfit(msd.index, msd, 1)
print(f"D = {slope / 4:.3f} um^2/s, from {tracers['particle'].nunique()} tracks")
