"""The model card of a molecule network, and the meaning of its output channels."""

from dataclasses import dataclass
from typing import Any

from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.model_card import ModelCard
from rtcontrol.physics.psf.kinds import Psf

TASK = "molecules"

# For each cell: the logit of a molecule; its x and y from the cell's centre in pixels, z from −1 to 1 over the range,
# and the logarithm of its photons over the noise and BRIGHTNESS; and the logarithms of those four's standard errors.
LOGIT, MEANS, ERRORS, CHANNELS = 0, 1, 5, 9
BRIGHTNESS = 500.0


@dataclass(frozen=True)
class LocaliserSpec:
    psf: Psf
    cell_px: int  # 2 for our network, whose output holds 2 × 2 cells in its channels; 1 for FD-DeepLoc
    filters: int = 0  # the number of feature maps that FD-DeepLoc passes from frame to frame

    def to_dict(self) -> dict[str, Any]:
        return {"psf": self.psf.to_dict(), "cell_px": self.cell_px, "filters": self.filters}

    @classmethod
    def of(cls, card: ModelCard, name: str) -> "LocaliserSpec":
        try:
            return cls(Psf.from_dict(card.spec["psf"]), card.spec["cell_px"], card.spec["filters"])
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{name} is not an rtcontrol model. Make one with `rtcontrol train`.") from None
