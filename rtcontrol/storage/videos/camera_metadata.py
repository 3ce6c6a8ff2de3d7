"""What a file states about the camera, read from the names that acquisition programs use."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_NUMBER = re.compile(r"[-+]?\d+(?:[.,]\d+)?(?:e[-+]?\d+)?", re.IGNORECASE)
_BAYER = re.compile(r"bayer[ _]?(RG|GR|GB|BG)", re.IGNORECASE)
_MOSAICS = {"RG": "RGGB", "GR": "GRBG", "GB": "GBRG", "BG": "BGGR"}
# Names are in lower case, without spaces or punctuation. Earlier ones take priority.
_EM_GAIN = ("emgain", "multipliergain", "emgainmultiplier", "multiplier", "emccdgain")
_CONVERSION = (
    "electronspercount",
    "electronsperadu",
    "conversionfactorcoeff",
    "actualgaineadu",
    "photonconversionfactor",
)
_OFFSET = ("conversionfactoroffset", "baseline", "offset")


@dataclass(frozen=True)
class CameraMetadata:
    """Photoelectrons = (counts − offset) × electrons_per_count / em_gain. Values that the file lacks are None."""

    em_gain: float | None = None  # only where electron multiplication is on
    electrons_per_count: float | None = None  # after the multiplication
    offset: float | None = None  # counts


def camera_metadata(properties: Mapping[str, Any]) -> CameraMetadata:
    stated = {re.sub("[^a-z]", "", name.lower()): str(value) for name, value in properties.items()}
    amplifier = " ".join(stated.get(name, "") for name in ("outputamplifier", "port")).lower()
    is_off = "conventional" in amplifier or "normal" in amplifier or stated.get("emswitch") == "Off"
    # Andor calls the EM gain just "Gain". For other cameras, that is an analogue gain in unknown units.
    em_gain = _first_positive(stated, _EM_GAIN + ("gain",) * ("electron multiplying" in amplifier))
    return CameraMetadata(
        em_gain if em_gain and em_gain > 1 and not is_off else None,
        _first_positive(stated, _CONVERSION),
        _first_positive(stated, _OFFSET),  # many cameras state 0 for an adjustment of their real offset
    )


def mosaic_in(pixel_format: str) -> str | None:
    """The colour mosaic in a name such as BayerRG8 or bayer_rggb8."""
    found = _BAYER.search(pixel_format)
    return _MOSAICS[found[1].upper()] if found else None


def positive_number(text: object) -> float | None:
    """The first number in a text, if it is above zero."""
    found = _NUMBER.search(str(text))
    number = float(found[0].replace(",", ".")) if found else 0
    return number if 0 < number < math.inf else None


def _first_positive(stated: Mapping[str, str], names: tuple[str, ...]) -> float | None:
    return next(filter(None, (positive_number(stated.get(name)) for name in names)), None)
