"""Tell whether a film's compression is lossy."""

import itertools
import re
from pathlib import Path
from typing import Any

import av

_CHECKED_FRAMES = 3
# The coding style segment of JPEG 2000 ends with the wavelet, where 1 is the reversible one.
_REVERSIBLE_WAVELET = re.compile(rb"\xff\x52\x00.{10}\x01", re.DOTALL)


def lossy_codec(path: Path) -> str | None:
    """FFmpeg's name for the codec, or None if it is lossless. Several codecs have both modes."""
    with av.open(path) as container:
        stream = container.streams.video[0]
        context = stream.codec_context
        name, profile = context.codec.canonical_name, context.profile or ""
        if name == "vp9" or (name == "h264" and "4:4:4" in profile):
            context.options = {"export_side_data": "venc_params"}
            frames = itertools.islice(container.decode(stream), _CHECKED_FRAMES)
            is_lossless = all(_is_unquantised(frame) for frame in frames)
        elif name in ("hevc", "jpeg2000"):
            head = ((context.extradata or b"") + bytes(next(container.demux(stream))))[:4096]
            # x265 writes its options into the stream.
            is_lossless = b" lossless " in head if name == "hevc" else bool(_REVERSIBLE_WAVELET.search(head[:512]))
        else:
            is_lossless = not context.codec.lossy or name == "jpegls" or profile == "Lossless"
    return None if is_lossless else name


def _is_unquantised(frame: av.VideoFrame) -> bool:
    coding: Any = frame.side_data.get("VIDEO_ENC_PARAMS")
    if coding is None:
        return False
    changes = [coding.block_params(block).delta_qp for block in range(coding.nb_blocks)]
    return bool(coding.qp + max(changes, default=0) == 0)
