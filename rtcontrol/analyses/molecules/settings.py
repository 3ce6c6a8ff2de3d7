"""The settings of the molecule analysis, and the description of the frames that it gets."""

from typing import NamedTuple

from pydantic import Field

from rtcontrol.inference.settings import NetworkSettings
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.rig_paths import NameOrPath, RigPath
from rtcontrol.storage.videos.camera_metadata import CameraMetadata


class MoleculeSettings(NetworkSettings):
    model: NameOrPath = Field("deeploc-2d", description="The name of a built-in model, or an ONNX file")
    refine: bool = Field(True, description="Fit each molecule by maximum likelihood")
    offset_adu: float | None = Field(None, description="Camera offset. Default: measured", examples=[100.0])
    electrons_per_adu: float | None = Field(
        None, gt=0, description="Photoelectrons per count, including EM gain. Default: measured", examples=[0.5]
    )
    dark_frames: RigPath | None = Field(
        None, description="A movie without light, for the offset and noise of each sCMOS pixel", examples=["dark.tif"]
    )


class PixelMaps(NamedTuple):
    offset: float  # the median over all pixels, in counts
    extra_offset: Array  # each pixel's difference from that
    extra_variance: Array  # each pixel's difference from the median variance, in counts²


class FrameFormat(NamedTuple):
    shape: tuple[int, ...]
    pixel_size_nm: tuple[float, float]  # width and height
    corner_px: tuple[int, int] | None = None  # the frames' position on the sensor. Default: centred
    origin_px: tuple[int, int] = (0, 0)  # a crop's position in the whole frame
    whole_shape: tuple[int, ...] | None = None  # before a crop
    camera: CameraMetadata = CameraMetadata()
    is_lossy: bool = False
    maps: PixelMaps | None = None  # from dark frames
