"""Where running services keep their sockets and claims."""

import os
import sys
import tempfile
from pathlib import Path


def scratch_root() -> Path:
    """Not `TMPDIR`, which differs from shell to shell: `rtcontrol disarm` must find a service from any of them."""
    return Path(
        os.environ.get("RTCONTROL_RUNTIME_DIR") or (tempfile.gettempdir() if sys.platform == "win32" else "/tmp")
    )
