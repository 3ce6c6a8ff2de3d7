"""What a plug-in declares about itself. This imports nothing heavy, since `rtcontrol --help` reads it."""

from collections.abc import Mapping


class StoredState:
    """Maps each name in a recording to its attribute, so that attributes can be renamed.

    Raise `version` when the meaning of a value changes. State of another version is then not restored.
    `formerly` has the names that only earlier recordings hold, each with its attribute, or None if it is not needed.
    """

    def __init__(self, version: int, formerly: Mapping[str, str | None] = {}, /, **attributes: str) -> None:
        self.version, self.formerly, self.attributes = version, formerly, attributes
