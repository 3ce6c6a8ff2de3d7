"""Where running services keep their sockets and claims."""

import os
import sys
from pathlib import Path


def scratch_root() -> Path:
    """Ignores `TMPDIR` and `TEMP`, which differ between shells: `rtcontrol disarm` must work from any shell."""
    if named := os.environ.get("RTCONTROL_RUNTIME_DIR"):
        return Path(named)
    if sys.platform == "win32":
        # The user profile's permissions protect the token from other users.
        root = Path.home() / "AppData" / "Local" / "Temp"
        root.mkdir(parents=True, exist_ok=True)
    else:
        root = Path("/tmp")
    return root
