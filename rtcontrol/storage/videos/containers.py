"""Detect a truncated video from its container, since FFmpeg treats truncation as a normal end."""

import mmap
import re
from pathlib import Path
from uuid import UUID

_ASF_FILE_PROPERTIES = UUID("8cabdca1-a947-11cf-8ee4-00c00c205365").bytes_le
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
_PACK_HEADER = b"\0\0\1\xba"
_PACKET = re.compile(rb"\x00\x00\x01[\xb9-\xff]")
_SEARCHED_BYTES = 1 << 20


def is_cut_short(path: Path, format_name: str) -> bool:
    """`format_name` is FFmpeg's. False also where the container cannot tell."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        match format_name.partition(",")[0]:
            case "asf":
                return _asf_bytes(data) > len(data)
            case "avi":
                return _avi_bytes(data) > len(data)
            case "matroska":
                return _matroska_bytes(data) > len(data)
            case "mpeg":
                return _program_stream_bytes(data) > len(data)
            case "mpegts":
                return not _ends_with_transport_packets(data)
    return False


def _asf_bytes(data: mmap.mmap) -> int:
    at = data.find(_ASF_FILE_PROPERTIES, 0, _SEARCHED_BYTES)
    if at < 0 or int.from_bytes(data[at + 88 : at + 92], "little") & 1:  # a broadcast states no size
        return 0
    return int.from_bytes(data[at + 40 : at + 48], "little")


def _avi_bytes(data: mmap.mmap) -> int:
    """The end offset of the frame list. A file written to a pipe has a size of 0xFFFFFFFF."""
    found = re.search(rb"LIST(.{4})movi", data[:_SEARCHED_BYTES], re.DOTALL)
    return found.end(1) + int.from_bytes(found[1], "little") if found and found[1] != b"\xff" * 4 else 0


def _ends_with_transport_packets(data: mmap.mmap) -> bool:
    """Each packet has 188 bytes and starts with G. Some variants add 4 bytes before it, or 16 after."""
    tail = data[-4 * 204 :]
    return any(set(tail[-last::-length]) == {ord("G")} for length, last in ((188, 188), (192, 188), (204, 204)))


def _matroska_bytes(data: mmap.mmap) -> int:
    """The segment size is a variable-length integer: leading zeros give its length, and all ones mean unknown."""
    at = data.find(_MATROSKA_SEGMENT, 0, _SEARCHED_BYTES) + len(_MATROSKA_SEGMENT)
    length = 9 - data[at].bit_length()
    unknown = (1 << 7 * length) - 1
    size = int.from_bytes(data[at : at + length]) & unknown
    return 0 if size == unknown else at + length + size


def _program_stream_bytes(data: mmap.mmap) -> int:
    """Where the last packet should end. MPEG's program streams state no total, but each packet has its length."""
    at = max(0, data.rfind(_PACK_HEADER))
    while _PACKET.match(head := data[at : at + 14]):
        if head[3] == 0xB9:  # the end code
            break
        if head.startswith(_PACK_HEADER):
            is_mpeg_2 = len(head) > 4 and head[4] >> 6 == 1
            at += 14 + (head[-1] & 7) if is_mpeg_2 else 12
        else:
            at += 6 + int.from_bytes(head[4:6])
    return at + len(_PACK_HEADER) if head and _PACK_HEADER.startswith(head) else at  # cut within a start code
