"""Users' text in CSV files."""

_FORMULA_STARTS = ("=", "+", "-", "@")


def as_text(cell: str) -> str:
    """With an apostrophe in front, if a spreadsheet would otherwise run it as a formula."""
    return f"'{cell}" if cell.startswith(("\t", "\r")) or cell.lstrip().startswith(_FORMULA_STARTS) else cell
