"""Nothing may be compiled once frames flow, because that would stall the loop for seconds."""

import subprocess
import sys

SCRIPT = """
import gc
import numba
from rtcontrol import Simulation

def compiled():
    return {(each.__name__, signature) for each in gc.get_objects() if type(each) is numba.core.registry.CPUDispatcher
            for signature in each.signatures if "rtcontrol_drivers" not in each.__module__}

for camera in ({"swimmers": 1, "tracers": 0}, {"swimmers": 12, "tracers": 30, "janus": 5, "snr": 1.5}):
    simulation = Simulation(frame_ms=20, camera=camera)
    before = compiled()
    simulation.run(0.1)
    for pattern in ({"shape": "grid", "count": 9, "spacing_um": 3}, {"spots_um": [[3, 3]], "spot_power_mw": 0.1}):
        simulation.set_pattern(pattern)
        simulation.run(0.4)
    simulation.set_rule(name="vicsek")
    simulation.change_settings(power_mw=1, threshold=0.2)
    simulation.run(0.2)
    print(compiled() - before)
"""


def test_the_warm_up_covers_every_path():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).split() == ["set()", "set()"]
