"""Notice that a recording's files were deleted, moved or cut. Writing to such a file raises no error."""

import itertools
from collections import deque
from pathlib import Path

_CHECKED_AT_ONCE = 2  # a long recording has thousands of files, perhaps on a network drive


class Inventory:
    """The files of a folder, each with the size that it must at least have."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._sizes, self._turns = folder, dict[str, int](), deque[str]()

    def expect(self, name: str, size: int) -> None:
        if name not in self._sizes:
            self._turns.append(name)
        self._sizes[name] = size

    def spot_check(self) -> bool:
        """Whether the few files whose turn it is are whole."""
        self._turns.rotate(-_CHECKED_AT_ONCE)
        return all(map(self._is_whole, itertools.islice(self._turns, _CHECKED_AT_ONCE)))

    def remove_lost(self) -> list[str]:
        """Checks every file. Returns those that were lost since the last call."""
        lost = [name for name in self._turns if not self._is_whole(name)]
        for name in lost:
            self._turns.remove(name)  # it stays in `_sizes`, so that `expect` does not bring it back
        return lost

    def _is_whole(self, name: str) -> bool:
        try:
            return (self._folder / name).stat().st_size >= self._sizes[name]
        except (FileNotFoundError, NotADirectoryError):
            return False
        except OSError:  # a drive that does not answer proves no loss
            return True
