"""Where running services keep their sockets and claims."""

import sys
import tempfile
from pathlib import Path

_LONGEST_ROOT = 60  # a socket's whole path must fit in about a hundred bytes


def scratch_root() -> Path:
    root = Path(tempfile.gettempdir())
    return Path("/tmp") if sys.platform != "win32" and len(bytes(root)) > _LONGEST_ROOT else root
