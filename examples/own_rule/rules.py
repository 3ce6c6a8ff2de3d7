"""A lab's own rule. Run `rtcontrol run examples/own_rule/rig.toml`, and then:

curl -X POST localhost:8000/laser/arm
curl -X PUT localhost:8000/rule -d '{"name": "carousel", "parameters": {"radius_um": 7}}'
"""

import numpy as np

from rtcontrol import Swarm


def carousel(swarm: Swarm, radius_um: float = 8.0, speed_um_s: float = 2.0) -> np.ndarray:
    """Circle the middle of the field."""
    offsets = swarm.positions_um - np.array(swarm.field_um) / 2
    distances = np.linalg.norm(offsets, axis=1, keepdims=True)
    outward = offsets / distances
    around = outward[:, ::-1] * (-1, 1)
    return speed_um_s * (around + outward * np.clip(radius_um - distances, -1, 1))
