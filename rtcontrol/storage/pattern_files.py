"""Pattern files: the JSON body of `PUT /pattern`, or a spreadsheet's table of x and y."""

import csv
import json
import math
import re
from pathlib import Path
from typing import Any

from rtcontrol.interfaces.errors import InputError, error_prefix
from rtcontrol.storage.units import in_um
from rtcontrol.storage.unreadable import read_errors

MAX_BYTES = 1 << 18
_SPREADSHEET_ERROR = re.compile(r"#+|#[A-ZÀ-Ý/0¡¿]+[!?]?")
_HEADING = re.compile(
    r"#?\s*(?:(?:pos|position|target)[\s_-]*)?([xy])(?![a-z])[\s_(\[/]*(?:in\s+)?([^)\]]*)[)\]]?", re.IGNORECASE
)


def read_pattern(path: Path) -> dict[str, Any]:
    with read_errors(path), path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    with error_prefix(path):
        return parse_pattern(data)


def parse_pattern(data: bytes) -> dict[str, Any]:
    """Returns the body for `PUT /pattern`, not yet validated."""
    if len(data) > MAX_BYTES:
        raise InputError(f"it is larger than the limit of {MAX_BYTES} bytes")
    text = data.decode("utf-8-sig", "replace")  # only a heading or a title can be other than ASCII
    if "\0" in text:
        raise InputError("it is not UTF-8 text. Save it as CSV UTF-8")
    if not re.search(r"(^|[\r\n])[ \t]*(\{|\[\s*[\[\]{])", text):
        return {"targets_um": _table(text.splitlines())}
    try:
        body = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not valid JSON: {error}") from None
    return body if isinstance(body, dict) else {"targets_um": body}


def _table(lines: list[str]) -> list[list[float]]:
    """Use the first delimiter that gives a heading, or else the first that gives rows of two numbers."""
    tables = [_rows(lines, delimiter) for delimiter in ";\t, "]
    for rows in tables:
        for at, (_, cells) in enumerate(rows):
            headings = [(n, found) for n, cell in enumerate(cells) if (found := _HEADING.fullmatch(cell))]
            headings.sort(key=lambda heading: heading[1][1].lower())
            if [found[1].lower() for _, found in headings] == ["x", "y"]:
                return _points(rows[at + 1 :], [(n, _um_per_unit(found)) for n, found in headings], len(cells))
    for rows in tables:
        for at, (line, cells) in enumerate(rows):
            filled = [n for n, cell in enumerate(cells) if cell]
            if len(filled) > 1 and all(_number(cells[n]) is not None for n in filled):
                if len(filled) > 2:
                    raise InputError(f"line {line} has {len(filled)} numbers. Add a heading such as x_um,y_um")
                above = [cell for cell in rows[at - 1][1] if cell] if at else []
                is_data = any(_number(cell) is not None or _SPREADSHEET_ERROR.fullmatch(cell) for cell in above)
                if len(above) <= 2 and is_data:
                    at -= 1  # a damaged first row is not a title
                elif len(above) == 2 and not above[0].startswith("#"):
                    names = f"{above[0][:30]!r} and {above[1][:30]!r}"
                    raise InputError(f"line {rows[at - 1][0]}: the columns {names} must be named x_um and y_um")
                return _points(rows[at:], [(n, 1.0) for n in filled], filled[-1] + 1)
    raise InputError("it holds no targets. Give a column x_um and a column y_um")


def _rows(lines: list[str], delimiter: str) -> list[tuple[int, list[str]]]:
    """The non-blank rows, with their line numbers."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        return [(reader.line_num, cells) for row in reader if any(cells := [cell.strip() for cell in row])]
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: {error}") from None


def _um_per_unit(heading: re.Match[str]) -> float:
    unit = heading[2].strip().replace("\ufffd", "u")  # µ in Excel's non-UTF-8 CSV
    if factor := in_um(1, unit or "um"):
        return factor
    raise InputError(f"the column {heading[0]!r} must be in µm, nm or mm")


def _points(rows: list[tuple[int, list[str]]], columns: list[tuple[int, float]], width: int) -> list[list[float]]:
    points = []
    for line, cells in rows:
        if cells[0].startswith("#") and not _SPREADSHEET_ERROR.fullmatch(cells[0]):
            continue
        if any(cells[width:]):
            raise InputError(f"line {line} has more cells than the first row. With decimal commas, use semicolons")
        point = []
        for name, (column, factor) in zip("xy", columns, strict=True):
            cell = cells[column] if column < len(cells) else ""
            if (value := _number(cell)) is None:
                raise InputError(f"line {line}: {name} is {cell[:30]!r}, which is not a number")
            if factor < 1 and re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", cell):
                raise InputError(f"line {line}: {cell} nm may have a thousands separator. Save it without")
            point.append(value * factor)
        points.append(point)
    if not points:
        raise InputError("it has a heading but no targets")
    return points


def _number(cell: str) -> float | None:
    try:
        value = float(cell.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return None
    return value if math.isfinite(value) else None
