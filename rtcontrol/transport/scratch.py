"""Where running services keep their sockets and claims."""

import os
import sys
from pathlib import Path


def scratch_root() -> Path:
    """Not `TMPDIR` or `TEMP`, which differ from shell to shell: `rtcontrol disarm` must find a service from any."""
    if named := os.environ.get("RTCONTROL_RUNTIME_DIR"):
        return Path(named)
    if sys.platform == "win32":
        # The profile's permissions are what keeps other users from the token.
        root = Path.home() / "AppData" / "Local" / "Temp"
        root.mkdir(parents=True, exist_ok=True)
    else:
        root = Path("/tmp")
    return root
