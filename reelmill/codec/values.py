"""Python values to and from msgpack's own types.

Whatever msgpack lacks becomes an extension type, never a marked map, so no map of a user's can
be mistaken for one. Bulk data stays outside, in numbered buffers.
"""

from __future__ import annotations

import datetime
import enum
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import msgpack

from reelmill.codec import classes, payloads, vllm_outputs
from reelmill.codec.errors import CodecError


class Tag(enum.IntEnum):
    """Extension type codes. They are stored, so a code never changes its meaning."""

    VERSION = 1
    TENSOR = 2
    ARRAY = 3
    SCALAR = 4
    IMAGE = 5
    RECORD = 6
    ENUM = 7
    VLLM_OUTPUT = 8
    TUPLE = 9
    SET = 10
    FROZENSET = 11
    SLICE = 12
    COMPLEX = 13
    DATETIME = 14
    BIG_INT = 15


_NATIVE = {type(None), bool, float, str, bytes}
_COLLECTIONS = {tuple: Tag.TUPLE, set: Tag.SET, frozenset: Tag.FROZENSET}

# Looked up in sys.modules: whoever holds such a value has imported its library.
_BULK: list[tuple[str, str, Tag, Callable[[Any], payloads.Flat]]] = [
    ("torch", "Tensor", Tag.TENSOR, payloads.flatten_tensor),
    ("numpy", "ndarray", Tag.ARRAY, payloads.flatten_array),
    ("numpy", "generic", Tag.SCALAR, lambda scalar: payloads.flatten_array(scalar.__array__())),
    ("PIL.Image", "Image", Tag.IMAGE, payloads.flatten_image),
]
_BULK_BUILDERS: dict[int, Callable[[list[Any], memoryview, bool], Any]] = {
    Tag.TENSOR: payloads.build_tensor,
    Tag.ARRAY: payloads.build_array,
    Tag.SCALAR: lambda header, data, copy: payloads.build_array(header, data, copy)[()],
    Tag.IMAGE: payloads.build_image,
}
_BUILDERS: dict[int, Callable[..., Any]] = {
    Tag.RECORD: classes.build_record,
    Tag.ENUM: classes.build_enum,
    Tag.VLLM_OUTPUT: vllm_outputs.build_output,
    Tag.TUPLE: lambda *items: items,
    Tag.SET: lambda *items: set(items),
    Tag.FROZENSET: lambda *items: frozenset(items),
    Tag.SLICE: slice,
    Tag.COMPLEX: complex,
    Tag.DATETIME: datetime.datetime.fromisoformat,
    Tag.BIG_INT: lambda digits: int(digits, 16),
}


class Packer:
    """Lowers one message's values and collects their buffers."""

    def __init__(self) -> None:
        self.buffers: list[memoryview] = []

    def lower(self, value: Any) -> Any:
        kind = type(value)
        if kind in _NATIVE:
            return value
        if kind is int:
            return value if -(2**63) <= value < 2**64 else self._tag(Tag.BIG_INT, f"{value:x}")
        if kind is list:
            return [self.lower(item) for item in value]
        if kind is dict:
            return {self._key(key): self.lower(item) for key, item in value.items()}
        return self._lower_object(value)

    def _key(self, key: Any) -> Any:
        lowered = self.lower(key)
        return _HashableExt(lowered) if isinstance(lowered, msgpack.Ext) else lowered

    def _lower_object(self, value: Any) -> Any:
        for module, name, tag, flatten in _BULK:
            if isinstance(value, getattr(sys.modules.get(module), name, ())):
                header, data = flatten(value)
                self.buffers.append(data)
                return self._tag(tag, len(self.buffers) - 1, *header)
        if output := vllm_outputs.kind_of(value):
            return self._tag(Tag.VLLM_OUTPUT, output, vllm_outputs.fields_of(value))
        if (names := classes.field_names(type(value))) is not None:
            fields = {name: getattr(value, name) for name in names if hasattr(value, name)}
            return self._tag(Tag.RECORD, classes.name_of(type(value)), fields)
        for base, tag in _COLLECTIONS.items():
            if isinstance(value, base):
                return self._tag(tag, *value)
        match value:
            case enum.Enum():
                return self._tag(Tag.ENUM, classes.name_of(type(value)), value.value)
            case slice():
                return self._tag(Tag.SLICE, value.start, value.stop, value.step)
            case complex():
                return self._tag(Tag.COMPLEX, value.real, value.imag)
            case datetime.datetime():
                return self._tag(Tag.DATETIME, value.isoformat())
            case bytearray() | memoryview():
                return bytes(value)
            case str():
                return str.__str__(value)
            case Mapping():
                return self.lower(dict(value))
            case Sequence():
                return self.lower(list(value))
        raise CodecError(f"a value of type {type(value).__name__} cannot be encoded")

    def _tag(self, tag: Tag, *parts: Any) -> msgpack.Ext:
        return msgpack.Ext(int(tag), serialise([self.lower(part) for part in parts]))


class _HashableExt:
    """An extension value as a map's key: `Ext` itself cannot be hashed."""

    def __init__(self, ext: msgpack.Ext) -> None:
        self.ext = ext


def serialise(lowered: Any) -> bytes:
    return msgpack.encode(lowered, enc_hook=lambda key: key.ext)


class Unpacker:
    """Raises one message's values."""

    def __init__(self, buffers: Sequence[memoryview], copy: bool) -> None:
        self.unused = dict(enumerate(buffers))
        self._copy = copy

    def read(self, data: Any) -> Any:
        return msgpack.decode(data, ext_hook=self._build)

    def _build(self, tag: int, data: memoryview) -> Any:
        check_framing(data)
        parts = self.read(data)
        if type(parts) is not list:
            raise CodecError(f"extension type {tag} does not hold a list")
        if tag in _BUILDERS:
            return _BUILDERS[tag](*parts)
        if tag not in _BULK_BUILDERS:
            raise CodecError(f"unknown extension type {tag}")
        # Each buffer serves once, or a small message could ask for many copies of a large one.
        if parts[0] not in self.unused:
            raise CodecError(f"buffer {parts[0]} is missing or used twice")
        return _BULK_BUILDERS[tag](parts[1:], self.unused.pop(parts[0]), self._copy)


def check_framing(data: memoryview) -> None:
    """Walk the bytes without building anything, so that a false length allocates nothing."""
    _skip.decode(data)


_skip = msgpack.Decoder(msgspec.Raw)
