"""A persistent API token, in a file that only the user can read."""

import secrets
import sys
from pathlib import Path

from rtcontrol.interfaces.errors import InputError
from rtcontrol.storage.unreadable import read_errors

_MIN_LENGTH = 20


def persistent_token(path: Path) -> str:
    """Read the token, or generate it if the file does not exist."""
    with read_errors(path):
        if not path.exists():
            path.touch(0o600)
            path.write_text(secrets.token_urlsafe())
        if sys.platform != "win32" and path.stat().st_mode & 0o077:
            raise InputError(f"api.token_file: other users can read {path}. Delete it, and a new one is made.")
        token = path.read_text("utf-8-sig").strip()
    if len(token) < _MIN_LENGTH or not (token.isascii() and token.replace("-", "").replace("_", "").isalnum()):
        raise InputError(
            f"api.token_file: {path} needs {_MIN_LENGTH} or more letters and digits. Delete it for a new one."
        )
    return token
