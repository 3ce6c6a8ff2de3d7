"""Detect deleted, moved or truncated files of a recording. Writing to such a file raises no error."""

import itertools
from collections import deque
from pathlib import Path

_CHECKED_AT_ONCE = 2  # a long recording has thousands of files, perhaps on a network drive


class Inventory:
    """The files of a folder, each with its minimum size."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._sizes, self._check_order = folder, dict[str, int](), deque[str]()

    def expect(self, name: str, size: int) -> None:
        if name not in self._sizes:
            self._check_order.append(name)
        self._sizes[name] = size

    def spot_check(self) -> bool:
        """Check the next few files in turn. Returns whether they are intact."""
        self._check_order.rotate(-_CHECKED_AT_ONCE)
        return all(map(self._is_whole, itertools.islice(self._check_order, _CHECKED_AT_ONCE)))

    def remove_lost(self) -> list[str]:
        """Checks every file. Returns those that were lost since the last call."""
        lost = [name for name in self._check_order if not self._is_whole(name)]
        for name in lost:
            self._check_order.remove(name)  # it stays in `_sizes`, so that `expect` does not bring it back
        return lost

    def _is_whole(self, name: str) -> bool:
        try:
            return (self._folder / name).stat().st_size >= self._sizes[name]
        except (FileNotFoundError, NotADirectoryError):
            return False
        except OSError:  # an unresponsive drive does not prove a loss
            return True
