"""Output formats: their suffixes, and how to tell an earlier result from other data."""

import csv
import json
import mimetypes
import re
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import tifffile
from PIL import Image

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.extras import import_extra
from rtcontrol.interfaces.model_card import METADATA_KEY
from rtcontrol.storage.images import SOFTWARE
from rtcontrol.storage.localisations import PICASSO_COLUMNS
from rtcontrol.storage.movie_writer import MOVIE_SUFFIXES
from rtcontrol.storage.videos.opening import VIDEO_SUFFIXES

_HEAD_BYTES = 1 << 16
# Laboratory and office formats that `mimetypes` lacks in some Python versions.
_UNLISTED_SUFFIXES = (
    ".7z .bz2 .czi .db .dcimg .docx .feather .fits .gz .ims .ipynb .jsonl .lif .lsm .mat .md .msgpack .npz .ods .oib "
    ".oir .onnx .parquet .pickle .pkl .pt .rar .rds .rtf .sif .spe .sqlite .stk .toml .webp .xlsm .xlsx .xz .yaml .yml "
    ".zst"
)
# How the first line of each table begins. More columns may follow.
_TABLE_HEADINGS = (
    rb"frame,particle,x,y,class,radius,angle,confidence\b",
    rb'"id","frame","x \[nm\]","y \[nm\]","(z|sigma) \[nm\]","intensity \[photon\]","offset \[photon\]","uncert',
    rb'"frame","dx \[nm\]","dy \[nm\]"',
    rb"map,time_s,[^,]+_flow_(per_s|mm_s),",
    rb"x_um,y_um,vx_um_s,vy_um_s\b",
    rb"frame,what,then,now,unpaired,",
    rb"command,frame,time_s,dark_because,",
    rb"frame,time_s,camera_ns,stored,",
    rb"frame,time_s,date,kind,text,",
)


class Format(NamedTuple):
    name: str  # follows "would be" in an error message
    suffixes: tuple[str, ...]
    recognises: Callable[[Path], bool]  # may raise anything for a file of another format
    takes_neutral_suffix: bool = False  # a suffix that implies no format, such as .txt, .dat or none

    def check_suffix(self, path: Path) -> None:
        suffix = path.suffix.lower()
        if suffix not in self.suffixes and (not self.takes_neutral_suffix or _implies_a_format(suffix)):
            raise InputError(f"{path} would be {self.name}, so it must end in {' or '.join(self.suffixes)}.")

    def is_earlier_result(self, path: Path) -> bool:
        """Whether rtcontrol, in any release, wrote the file. False if it cannot be read."""
        try:
            return self.recognises(path)
        except Exception:
            return False


def _implies_a_format(suffix: str) -> bool:
    listed = mimetypes.MimeTypes().guess_type(f"a{suffix}", strict=False)[0]  # Python's table, and not this machine's
    is_listed = listed not in (None, "text/plain", "application/octet-stream")
    return is_listed or suffix in (*VIDEO_SUFFIXES, *_UNLISTED_SUFFIXES.split())


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES).removeprefix(b"\xef\xbb\xbf")


def _begins(*patterns: bytes) -> Callable[[Path], bool]:
    return lambda path: re.match(b"|".join(patterns), _head(path), re.DOTALL) is not None


def _is_flow_map(path: Path) -> bool:
    with tifffile.TiffFile(path) as file:
        return all(f'"{key}":' in file.pages.first.description for key in ("format_version", "beta_from", "window_px"))


def _is_density_map(path: Path) -> bool:
    with tifffile.TiffFile(path) as file:
        return "content=localisations per pixel" in file.pages.first.description


def _is_picasso_table(path: Path) -> bool:
    """Files written by Picasso itself have more columns."""
    import h5py

    with h5py.File(path, "r") as file:
        return list(file) == ["locs"] and set(file["locs"].dtype.names) <= set(PICASSO_COLUMNS)


def _is_picture(path: Path) -> bool:
    if path.suffix.lower() != ".png":
        return b"Matplotlib" in path.read_bytes()
    with Image.open(path) as image:
        if (software := image.info.get("Software", "")) == SOFTWARE:
            return True
        if image.mode not in ("RGB", "RGBA"):
            return False
        pixels = np.asarray(image)[..., :3]
    if software.startswith("Matplotlib"):  # a plot has a white margin, unlike a frame from `imsave`
        return bool(pixels[0].min() == pixels[:, 0].min() == 255)
    return _has_scale_bar(pixels) or _has_colour_bar(pixels) or path.name.endswith(".preview.png")


def _has_scale_bar(pixels: Array) -> bool:
    """Recognise a reconstruction with no software tag by its white bar at the left of a black strip."""
    unit = max(8, pixels.shape[1] // 70)
    strip = pixels[-5 * unit :]
    return not strip[:unit].any() and not strip[:, : unit // 2].any() and strip[unit : 3 * unit // 2, unit].min() == 255


def _has_colour_bar(pixels: Array) -> bool:
    """Recognise a flow map with no software tag by its black strip and a band that ends in pale yellow."""
    zoom = max(1, pixels.shape[1] // 384 - 1)
    strip = pixels[-36 * zoom :].astype(int)
    band = strip[6 * zoom : 12 * zoom]
    is_band = (band == band[0]).all() and np.abs(band[0, [0, -1]] - [(0, 0, 4), (252, 255, 164)]).max() < 8
    return bool(is_band and not strip[: 3 * zoom].any())


def _is_beam_picture(path: Path) -> bool:
    """A beam picture with no software tag is grey in three channels, and lies beside its calibration."""
    with Image.open(path) as image:
        is_grey = image.mode == "RGB" and not np.ptp(np.asarray(image), axis=2).any()
    return _is_picture(path) or (is_grey and LASER_CALIBRATION.is_earlier_result(path.with_suffix(".json")))


def _is_overlay(path: Path) -> bool:
    with av.open(path) as container:
        if container.metadata.get("comment", container.metadata.get("COMMENT")) == SOFTWARE:
            return True
        legend = next(container.decode(video=0)).to_ndarray(format="rgb24")[:20].astype(int)
    # Recognise an overlay with no software tag by its encoder settings and coloured names on a black strip.
    is_legend = np.median(legend[:3]) < 8 and np.median(legend[:, :4]) < 8 and np.ptp(legend, axis=2).max() > 40
    return bool(is_legend) and re.search(rb"x264 .* subme=2 .* crf=18\.0 ", _head(path)) is not None


def is_geff(path: Path) -> bool:
    """Whether the folder is a GEFF store, from any program."""
    return any((path / name).is_file() and b'"geff"' in (path / name).read_bytes() for name in (".zattrs", "zarr.json"))


def _is_own_geff(path: Path) -> bool:
    """Other programs may add to a store, for example a segmentation."""
    metadata = json.loads((path / ".zattrs").read_bytes())["geff"]
    entries = {each.name for each in path.iterdir() if each.name[0] != "."}
    return SOFTWARE in metadata["extra"] and entries <= {"nodes", "edges"}


def _is_model(path: Path) -> bool:
    return re.search(METADATA_KEY.encode() + rb"\x12.{1,5}\{", path.read_bytes(), re.DOTALL) is not None


def _is_checkpoint(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        pickled = archive.read(next(name for name in archive.namelist() if name.endswith("/data.pkl")))
    return b"optimiser" in pickled and b"identity" in pickled


def track_format(path: Path) -> Format:
    """The format of tracks that the suffix names, by default CSV. Fails now if it needs a library that is missing."""
    if (kind := TRACK_FILES.get(path.suffix.lower(), TABLE)) is GEFF:
        import_extra("geff", "geff")
    return kind


def table_with(heading: Sequence[str]) -> Format:
    """A CSV format with custom columns. Only a file with the same header counts as an earlier result."""
    return TABLE._replace(recognises=lambda path: next(csv.reader([_head(path).splitlines()[0].decode()])) == heading)


TABLE = Format("CSV text", (".csv",), _begins(*_TABLE_HEADINGS), takes_neutral_suffix=True)
CSV = TABLE._replace(takes_neutral_suffix=False)
PAGE = Format("a web page", (".html", ".htm"), _begins(rb"<!doctype html>.* rtcontrol</title>"), True)
FLOW_MAPS = Format("a TIFF stack", (".tif", ".tiff"), _is_flow_map)
FLOW_CALIBRATION = Format("JSON", (".json",), _begins(rb'\{\s*"format_version":.*"beta_from":'))
LASER_CALIBRATION = Format("JSON", (".json",), _begins(rb'\{\s*"format_version":.*"chip_pixel_um":'), True)
PICASSO_TABLE = Format("Picasso's HDF5", (".hdf5",), _is_picasso_table)
PICASSO_YAML = Format("YAML", (".yaml",), _begins(rb"(?!.*Data Type).*\nGenerated by: rtcontrol \w+\s*\Z"))
DENSITY_MAP = Format("a TIFF image", (".tif", ".tiff"), _is_density_map)
PICTURE = Format("a PNG picture", (".png",), _is_picture)
PLOT = Format("a plot", (".png", ".pdf", ".svg"), _is_picture)
BEAM_PICTURE = PICTURE._replace(recognises=_is_beam_picture)
TRACKMATE = Format(
    "TrackMate's XML", (".xml",), _begins(rb'<\?xml [^>]*>\s*<TrackMate version="7.0.0">\s*<Log>Written by rtcontrol')
)
GEFF = Format("a GEFF store", (".geff",), _is_own_geff)
TRACK_FILES = {".xml": TRACKMATE, ".geff": GEFF}
OVERLAY = Format("an H.264 film", MOVIE_SUFFIXES, _is_overlay)
PSF = Format("JSON", (".json",), _begins(rb'\{\s*"format_version":.*"stack":'))
RECIPE = Format("TOML", (".toml",), _begins(rb"# Trains a model for the PSF beside this file"))
MODEL = Format("an ONNX model", (".onnx",), _is_model)
CHECKPOINT = Format("a checkpoint", (".checkpoint",), _is_checkpoint)
SEARCH_JOURNAL = Format("a search's journal", (".search",), _begins(rb'\{"op_code":'))
