"""An appendable NumPy file that is valid at every moment."""

import io
from pathlib import Path
from typing import Any

import numpy as np


class GrowingArray:
    """Rows are written before the header's count is updated. NumPy pads the header, so the count can grow."""

    def __init__(self, path: Path, dtype: np.dtype[Any]) -> None:
        self.dtype, self.count = dtype, 0  # includes rows not yet flushed
        self._file, self._pending = path.open("xb", buffering=0), list[bytes]()
        self.size = self._file.write(self._header())

    def append(self, count: int, *columns: Any) -> None:
        """Append `count` rows. Each column is an array, or one value for all rows."""
        rows = np.empty(count, self.dtype)
        for name, column in zip(self.dtype.names or (), columns, strict=True):
            rows[name] = column
        self._pending.append(rows.tobytes())
        self.count += count

    def flush(self) -> int:
        """Returns the bytes written. After an error it may be tried again."""
        data = memoryview(b"".join(self._pending))
        if data:
            done = 0
            self._file.seek(self.size)
            while done < len(data):  # a nearly full disk writes a part before it fails
                done += self._file.write(data[done:])
            self._file.seek(0)
            self._file.write(self._header())
        self.size, self._pending = self.size + len(data), []
        return len(data)

    def close(self) -> None:
        self._file.close()

    def _header(self) -> bytes:
        header = io.BytesIO()
        fields = {"descr": np.lib.format.dtype_to_descr(self.dtype), "fortran_order": False, "shape": (self.count,)}
        np.lib.format.write_array_header_1_0(header, fields)
        return header.getvalue()
