"""Settings shared by all analyses that use a network."""

from pydantic import Field

from rtcontrol.inference.providers import Provider
from rtcontrol.interfaces.rig_paths import NameOrPath
from rtcontrol.interfaces.validation import Strict


class NetworkSettings(Strict):
    model: NameOrPath  # each analysis has its own default
    provider: Provider = Field("auto", description="cpu, cuda, webgpu, or auto for the fastest")
    threads: int = Field(1, ge=1, le=256, description="CPU threads for the network. More help only with spare cores")
