"""A measured PSF as a JSON file."""

import json
from pathlib import Path

from rtcontrol.interfaces.errors import check_format
from rtcontrol.physics.psf.kinds import Psf
from rtcontrol.storage.outputs import atomic_write
from rtcontrol.storage.unreadable import read_errors

FORMAT_VERSION = 1


def write_psf(path: Path, psf: Psf) -> None:
    with atomic_write(path) as partial:
        partial.write_text(json.dumps({"format_version": FORMAT_VERSION} | psf.to_dict(), indent=1))


def read_psf(path: Path) -> Psf:
    with read_errors(path, KeyError, TypeError, AttributeError):
        fields = json.loads(path.read_bytes())
        check_format(path, "PSF", fields.pop("format_version"), FORMAT_VERSION)
        return Psf.from_dict(fields)
