"""Find a rig's calibration, for a live run or a simulation."""

from functools import cache

from msgspec.structs import replace

from rtcontrol.laser.calibration import Calibration, read_calibration
from rtcontrol.runtime.calibration.alignment_rigs import WITHOUT_FILTER, SimulatedAlignmentRig
from rtcontrol.runtime.calibration.procedure import calibrate
from rtcontrol.runtime.rig import Rig
from rtcontrol_drivers.simulated.optics import WHOLE_BEAM_MW
from rtcontrol_drivers.simulated.settings import SimulatedSettings

_OPTICS = {"width_px", "height_px", "pixel_size_um", "fps", "beam"}
_CALIBRATED_PIXEL_UM = 0.1


def calibration_for(rig: Rig) -> Calibration | None:
    """The rig file's calibration. A simulated rig that names none calibrates itself from its frames."""
    if not rig.has_deflector:
        return None
    if rig.laser.calibration is not None:
        if stored := stored_calibration(rig):
            stored.check_wiring(rig.wiring)
        return stored
    if not rig.is_simulated or rig.has_real_deflector:
        return None
    optics = {name: getattr(rig.camera.settings, name) for name in _OPTICS}
    # The optics scale with the field, so large pixels are reduced until the focus is resolved.
    pixel_um, optics["pixel_size_um"] = optics["pixel_size_um"], min(optics["pixel_size_um"], _CALIBRATED_PIXEL_UM)
    empty_chamber = SimulatedSettings(**optics, **WITHOUT_FILTER, swimmers=0, tracers=0, seed=0)
    found = _self_calibration(empty_chamber, rig.laser.max_deflection_v, rig.laser.objective)
    (left, top, right, bottom), (x, y) = found.region_px, getattr(rig.camera.settings, "corner_px", (0, 0))
    return replace(found, chip_pixel_um=pixel_um, region_px=(left + x, top + y, right + x, bottom + y))


def stored_calibration(rig: Rig) -> Calibration | None:
    path = rig.laser.calibration
    return read_calibration(path) if path is not None and path.exists() else None


@cache
def _self_calibration(settings: SimulatedSettings, limit_v: float, objective: str) -> Calibration:
    return calibrate(SimulatedAlignmentRig(settings, WHOLE_BEAM_MW / 10), limit_v, objective)
