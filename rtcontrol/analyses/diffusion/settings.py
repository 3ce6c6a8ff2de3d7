"""The settings of the diffusion analysis, live or on a file."""

from pydantic import Field

from rtcontrol.analyses.diffusion.diffusometer import check_shape
from rtcontrol.analyses.diffusion.dpd import Network
from rtcontrol.analyses.diffusion.sample import Sample
from rtcontrol.inference.settings import NetworkSettings
from rtcontrol.interfaces.rig_paths import NameOrPath

SPECTRAL = "spectral"


class DiffusionSettings(Sample, NetworkSettings):
    model: NameOrPath = Field(SPECTRAL, description="spectral (no network), dpd, or an ONNX file")
    map_cells: int = Field(1, ge=1, le=16, description="Also measure D in this many cells along each side")

    def network(self, shape: tuple[int, ...]) -> Network | None:
        check_shape(shape)
        return None if self.model == SPECTRAL else Network(self.model, self.provider, shape, self.threads)
