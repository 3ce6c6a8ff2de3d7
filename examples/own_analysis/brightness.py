"""A plain function as an analysis: rtcontrol analyse VIDEO --analysis brightness.py:measure -o out.csv"""

import numpy as np


def measure(frame, percentile=99.0):
    return {"mean": frame.mean(), "bright": np.percentile(frame, percentile)}
