"""The versioned envelope around a value.

A message is one msgpack map whose first entry is our version mark. A map with string keys shares
that top level, so any msgpack library reads a stored result as it is.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec import msgpack

from reelmill.codec import omni
from reelmill.codec.errors import CodecError
from reelmill.codec.values import Packer, Tag, Unpacker, check_framing, serialise

Buffer = bytes | bytearray | memoryview

VERSION = 1
MAX_BYTES = 2**32 - 1  # msgpack's own limit for one value

# The envelope's own keys.
_MARK = "reelmill"
_VALUE = "reelmill.value"
_BUFFERS = "reelmill.buffers"
_MARK_BYTES = msgpack.encode(_MARK) + bytes([0xD4, Tag.VERSION])  # then one byte: the version
_top_level_decoder = msgpack.Decoder(dict[str, msgspec.Raw])
_buffers_decoder = msgpack.Decoder(list[memoryview])


def encode(value: Any) -> bytes:
    """One buffer. Each payload is copied once."""
    with _as_codec_error("cannot encode"):
        envelope, buffers = _envelope(value)
        _check_length(sum(buffer.nbytes for buffer in buffers), MAX_BYTES)
        return serialise({**envelope, _BUFFERS: buffers} if buffers else envelope)


def encode_frames(value: Any) -> list[Buffer]:
    """The envelope, then a view of each payload. Leave the value unchanged until they are sent."""
    with _as_codec_error("cannot encode"):
        envelope, buffers = _envelope(value)
        return [serialise(envelope), *buffers]


def decode(data: Buffer, *, max_bytes: int = MAX_BYTES) -> Any:
    """Read one of our messages or one of vllm-omni's. The value owns its memory."""
    return _decode([data], max_bytes, copy=True)


def decode_frames(frames: Sequence[Buffer], *, max_bytes: int = MAX_BYTES) -> Any:
    """Read what `encode_frames` wrote. Tensors and arrays are views of the frames."""
    return _decode(frames, max_bytes, copy=False)


def _envelope(value: Any) -> tuple[dict[Any, Any], list[memoryview]]:
    packer = Packer()
    body = packer.pack(value)
    shares_top_level = type(body) is dict and all(
        type(key) is str and key not in (_MARK, _VALUE, _BUFFERS) for key in body
    )
    mark = {_MARK: msgpack.Ext(int(Tag.VERSION), bytes([VERSION]))}
    return mark | (body if shares_top_level else {_VALUE: body}), packer.buffers


def _decode(frames: Sequence[Buffer], max_bytes: int, copy: bool) -> Any:
    with _as_codec_error("cannot decode"):
        views = [memoryview(frame) for frame in frames]
        _check_length(sum(view.nbytes for view in views), max_bytes)
        if not views or not views[0].nbytes:
            raise CodecError("the message is empty")
        head = views[0].cast("B")
        buffers = views[1:]
        version = _version(head)
        if version is None and not buffers:
            check_framing(head)
            return omni.restore(msgpack.decode(head, ext_hook=_refuse_extension))
        if version != VERSION:
            raise CodecError(f"the message has format version {version}; this release reads 1")
        entries = _top_level_decoder.decode(head)
        del entries[_MARK]
        if _BUFFERS in entries:
            buffers = [*_buffers_decoder.decode(entries.pop(_BUFFERS)), *buffers]
        unpacker = Unpacker(buffers, copy)
        values = {key: unpacker.unpack(raw) for key, raw in entries.items()}
        if unpacker.unused_buffers:
            raise CodecError(f"the message has {len(unpacker.unused_buffers)} buffers too many")
        return values.get(_VALUE, values)


def _version(head: memoryview) -> int | None:
    """None if the message does not start with our version mark."""
    # The length of the map's header: msgpack's fixmap, map 16 or map 32.
    start = 1 if head[0] >> 4 == 0x8 else {0xDE: 3, 0xDF: 5}.get(head[0])
    if start is None or head[start : start + len(_MARK_BYTES)] != _MARK_BYTES:
        return None
    return head[start + len(_MARK_BYTES)]


def _refuse_extension(code: int, data: memoryview) -> None:
    raise CodecError(f"extension type {code} in a message without a version mark")


def _check_length(length: int, limit: int) -> None:
    if length > limit:
        raise CodecError(f"the message has {length} bytes; the limit is {limit}")


@contextlib.contextmanager
def _as_codec_error(action: str) -> Iterator[None]:
    """Damaged bytes can make msgspec, NumPy, torch or Pillow raise nearly anything."""
    try:
        yield
    except (CodecError, MemoryError):
        raise
    except RecursionError:
        raise CodecError(f"{action}: nested too deeply, or circular") from None
    except Exception as error:
        raise CodecError(f"{action}: {type(error).__name__}: {error}") from error
