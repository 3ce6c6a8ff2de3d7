"""Write any analyzer table as a CSV file."""

import csv
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.storage.output_formats import table_with
from rtcontrol.storage.outputs import atomic_write
from rtcontrol.storage.overwriting import check_outputs
from rtcontrol.storage.spreadsheets import as_text


def flat_columns(table: Array) -> dict[str, Array]:
    """A position becomes `x_um` and `y_um`, and any other vector `NAME_0`, `NAME_1` and so on."""
    columns = dict[str, Array]()
    for name in table.dtype.names or ():
        parts = table[name].reshape(len(table), int(np.prod(table.dtype[name].shape))).T
        names = ("x_um", "y_um") if name == "position_um" else [f"{name}_{n}" for n in range(len(parts))]
        columns |= dict(zip(names if len(parts) > 1 else [name], parts, strict=True))
    return columns


@contextmanager
def table_writer(
    path: Path, names: Sequence[str], inputs: Sequence[Path], overwrite: bool
) -> Iterator[Callable[[dict[str, Array]], None]]:
    """Yields a function that appends columns with these names."""

    def write(columns: dict[str, Array]) -> None:
        arrays = [columns[name] for name in names]
        cells = (map(as_text, each) if each.dtype.kind == "U" else each.astype(str) for each in arrays)
        writer.writerows(zip(*cells, strict=True))

    check_outputs([(table_with(heading := list(map(as_text, names))), [path])], inputs, overwrite)
    with atomic_write(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        (writer := csv.writer(file)).writerow(heading)
        yield write
