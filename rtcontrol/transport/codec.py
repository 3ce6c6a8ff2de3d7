"""Messages as bytes: MessagePack, with NumPy arrays as raw buffers. Never pickle."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar, get_origin

import msgspec
import numpy as np

Message = TypeVar("Message")


@lru_cache(maxsize=64)
def _describe(dtype: np.dtype[Any]) -> bytes:
    return msgspec.msgpack.encode(dtype.descr if dtype.names else dtype.str)


@lru_cache(maxsize=64)
def _dtype(description: bytes) -> np.dtype[Any]:
    fields = msgspec.msgpack.decode(description)
    dtype: np.dtype[Any] = np.dtype(fields if isinstance(fields, str) else [tuple(field) for field in fields])
    return dtype


def _pack(value: object) -> object:
    if isinstance(value, np.ndarray):
        return _describe(value.dtype), value.shape, value.tobytes()
    if isinstance(value, np.generic):
        return value.item()
    raise NotImplementedError(f"A {type(value).__name__} cannot be sent between processes.")


def _unpack(wanted: type, value: Any) -> object:
    if np.ndarray not in (wanted, get_origin(wanted)):
        raise NotImplementedError(wanted)
    description, shape, buffer = value
    return np.frombuffer(buffer, _dtype(description)).reshape(shape).copy()


encode = msgspec.msgpack.Encoder(enc_hook=_pack).encode


def decoder(kind: type[Message]) -> Callable[[bytes], Message]:
    return msgspec.msgpack.Decoder(kind, dec_hook=_unpack).decode
