"""Localisations as ThunderSTORM's CSV or as Picasso's HDF5, each with a YAML file beside it."""

import csv
import io
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rtcontrol.interfaces import molecule_table
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError, check_format
from rtcontrol.storage.outputs import atomic_write
from rtcontrol.storage.unreadable import read_errors
from rtcontrol.storage.videos.picasso import yaml_of

PICASSO_COLUMNS = ("frame", "x", "y", "photons", "sx", "sy", "bg", "lpx", "lpy", "z", "lpz")
FORMAT_VERSION = 1  # of our own documents in the YAML
_ROWS_AT_ONCE = 100_000
_WITH_WIDTHS = np.dtype([*molecule_table.WITH_FRAMES.descr, ("widths_um", "<f4", (2,))])  # σ in x and y
Documents = Sequence[Mapping[str, Any]]  # the first has Picasso's `Width`, `Height`, `Frames` and `Pixelsize`


def is_picasso(path: Path) -> bool:
    return path.suffix.lower() == ".hdf5"


def yaml_beside(path: Path) -> Path:
    """A CSV's YAML has a longer name, since a Picasso movie or table of the same name may have its own."""
    return yaml_of(path) if is_picasso(path) else path.with_name(f"{path.name}.yaml")


def write_yaml(table_path: Path, documents: Documents) -> None:
    import yaml

    with atomic_write(yaml_beside(table_path)) as partial:
        partial.write_text(yaml.safe_dump_all(documents, sort_keys=False))


def read_yaml(table_path: Path) -> list[dict[str, Any]]:
    """The documents of a table's YAML; none if there is no such file."""
    import yaml

    if not (path := yaml_beside(table_path)).is_file():
        return []
    with read_errors(path, yaml.YAMLError, TypeError):
        documents = [dict(each) for each in yaml.safe_load_all(path.read_bytes())]
    for each in documents:
        check_format(path, "table", each.get("format_version", 1), FORMAT_VERSION)
    return documents


def thunderstorm_columns(
    table: Array, pixel_size_nm: float | Array, has_depth: bool, start: int = 0, stop: int | None = None
) -> dict[str, Array]:
    """Of `table[start:stop]`. Frames count from 1, and the first pixel's centre is half a pixel from the origin."""
    rows = table[start:stop]
    x, y = (1000 * rows["position_um"].astype(float) + pixel_size_nm / 2).T
    columns = {"id": start + 1 + np.arange(len(rows)), "frame": rows["frame"] + 1, "x [nm]": x, "y [nm]": y}
    columns |= {"z [nm]": 1000 * rows["z_um"]} if has_depth else {"sigma [nm]": 1000 * rows["width_um"]}
    columns |= {"intensity [photon]": rows["photons"], "offset [photon]": rows["background"]}
    columns["uncertainty_xy [nm]"] = 1000 * np.sqrt(np.square(rows["error_um"]).mean(axis=1))
    columns |= {"uncertainty_z [nm]": 1000 * rows["error_z_um"]} if has_depth else {}
    return columns | ({"detections": rows["detections"]} if table["detections"].max(initial=1) > 1 else {})


def write_thunderstorm(path: Path, table: Array, pixel_size_nm: float | Array, has_depth: bool) -> None:
    with atomic_write(path) as partial, partial.open("w", encoding="ascii", newline="") as file:
        for start in range(0, max(len(table), 1), _ROWS_AT_ONCE):
            columns = thunderstorm_columns(table, pixel_size_nm, has_depth, start, start + _ROWS_AT_ONCE)
            line = ",".join("%d" if each.dtype.kind == "i" else "%.2f" for each in columns.values()) + "\n"
            if not start:
                file.write(",".join(f'"{name}"' for name in columns) + "\n")
            file.writelines(line % row for row in zip(*(each.tolist() for each in columns.values()), strict=True))


def write_picasso(path: Path, table: Array, pixel_size_nm: float, widths_px: Array, documents: Documents) -> None:
    """`widths_px` (n, 2) are the spots' σ."""
    import h5py

    (x, y), (lpx, lpy) = (table[name].T * 1000 / pixel_size_nm for name in ("position_um", "error_um"))
    columns = [x, y, table["photons"], *widths_px.T, table["background"].clip(0), lpx, lpy]
    if not np.isnan(table["z_um"]).any() and len(table):
        columns += [1000 * table["z_um"], 1000 * table["error_z_um"]]
    types = [(name, "<u4" if name == "frame" else "<f4") for name in PICASSO_COLUMNS[: 1 + len(columns)]]
    with h5py.File(content := io.BytesIO(), "w") as file:  # HDF5 cannot close a file on a full disk
        file["locs"] = np.rec.fromarrays([table["frame"], *columns], types)
    with atomic_write(path) as partial:
        partial.write_bytes(content.getbuffer())
        write_yaml(path, documents)


def read_table(path: Path, pixel_size_nm: Array) -> Array:
    """Either format, sorted by frame, with the extra column `widths_um`. `pixel_size_nm` is the width and height."""
    with read_errors(path, csv.Error, StopIteration, TypeError):
        try:
            columns = (
                _picasso_columns(path, pixel_size_nm[0]) if is_picasso(path) else _csv_columns(path, pixel_size_nm)
            )
        except KeyError as error:
            raise InputError(f"{path} is not a table of localisations: it has no {error.args[0]!r}.") from None
    table = np.ones(len(columns["frame"]), _WITH_WIDTHS)
    for name, values in columns.items():
        table[name] = np.transpose(values)
    table["width_um"] = np.where(np.isnan(table["z_um"]), np.sqrt(np.abs(table["widths_um"].prod(axis=1))), np.nan)
    is_valid = np.isfinite(table["position_um"] + table["error_um"]).all(axis=1) & (table["error_um"] > 0).all(axis=1)
    if not is_valid.any() or not (is_valid := is_valid & (table["photons"] > 0)).any():
        raise InputError(f"{path} has no localisation with a position, an uncertainty and photons.")
    return np.asarray(table[is_valid][np.argsort(table["frame"][is_valid], kind="stable")])


def _picasso_columns(path: Path, pixel_size_nm: float) -> dict[str, Any]:
    import h5py

    with h5py.File(path, "r") as file:
        rows = dict(file)["locs"][:]
    known, pixel_um = {name: rows[name] for name in rows.dtype.names}, pixel_size_nm / 1000
    pairs = {"position_um": ("x", "y"), "error_um": ("lpx", "lpy"), "widths_um": ("sx", "sy")}
    z_nm = known.get("z", np.nan)
    return {name: pixel_um * np.array([known[x], known[y]]) for name, (x, y) in pairs.items()} | {
        "frame": known["frame"],
        "photons": known["photons"],
        "background": known.get("bg", 0),
        "z_um": z_nm / 1000,
        "error_z_um": known.get("lpz", 0 * z_nm + 2 * pixel_size_nm * known["lpx"]) / 1000,
    }


def _csv_columns(path: Path, pixel_size_nm: Array) -> dict[str, Any]:
    with path.open(encoding="utf-8-sig", newline="") as file, warnings.catch_warnings(action="ignore"):
        names = [name.strip() for name in next(csv.reader(file))]
        if "x [nm]" not in names:
            raise KeyError("x [nm]")
        known = dict(zip(names, np.loadtxt(file, delimiter=",", ndmin=2).reshape(-1, len(names)).T, strict=True))
    error_nm = known["uncertainty [nm]" if "uncertainty [nm]" in known else "uncertainty_xy [nm]"]
    z_nm, sigma_nm = known.get("z [nm]", np.nan), known.get("sigma [nm]", np.nan * error_nm)
    return {
        "frame": known["frame"] - 1,
        "detections": known.get("detections", 1),
        "position_um": (np.array([known["x [nm]"], known["y [nm]"]]) - pixel_size_nm[:, None] / 2) / 1000,
        "error_um": np.array([error_nm, error_nm]) / 1000,
        "widths_um": np.array([known.get(f"sigma{n} [nm]", sigma_nm) for n in (1, 2)]) / 1000,
        "photons": known["intensity [photon]"],
        "background": known.get("offset [photon]", 0),
        "z_um": z_nm / 1000,
        "error_z_um": known.get("uncertainty_z [nm]", 0 * z_nm + 2 * error_nm) / 1000,
    }
