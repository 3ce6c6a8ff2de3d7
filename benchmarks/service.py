"""What the measurements of the live service share."""

import psutil

GRID = [[8.6 + 5 * column, 8.6 + 5 * row] for row in range(3) for column in range(3)]


def memory_mb(rig):
    """What each process holds for itself."""
    return {name: psutil.Process(pid).memory_full_info().uss / 1e6 for name, pid in rig.status()["processes"].items()}
