"""Python values to and from msgpack's own types.

Whatever msgpack lacks becomes an extension type, never a marked map, so no map of a user's can
be mistaken for one. The data of tensors, arrays and images stays outside, in numbered buffers.
"""

from __future__ import annotations

import datetime
import enum
import sys
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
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


_NATIVE = {type(None), bool, float, str, bytes, msgspec.Raw}  # a `Raw` is msgpack already
_COLLECTIONS = {tuple: Tag.TUPLE, set: Tag.SET, frozenset: Tag.FROZENSET}

# Module, class, tag and flattener. Modules are looked up in sys.modules and never imported: whoever
# holds such a value has imported its library.
_PAYLOAD_TYPES: list[tuple[str, str, Tag, Callable[[Any], payloads.HeaderAndData]]] = [
    ("torch", "Tensor", Tag.TENSOR, payloads.flatten_tensor),
    ("numpy", "ndarray", Tag.ARRAY, payloads.flatten_array),
    ("numpy", "generic", Tag.SCALAR, lambda scalar: payloads.flatten_array(scalar.__array__())),
    ("PIL.Image", "Image", Tag.IMAGE, payloads.flatten_image),
]
_PAYLOAD_BUILDERS: dict[int, Callable[[list[Any], memoryview, bool], Any]] = {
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
    """Converts one message's values to msgpack's types, and collects their data in `buffers`."""

    def __init__(self) -> None:
        self.buffers: list[memoryview] = []

    def pack(self, value: Any) -> Any:
        kind = type(value)
        if kind in _NATIVE:
            return value
        if kind is int:
            return (
                value if -(2**63) <= value < 2**64 else self._extension(Tag.BIG_INT, f"{value:x}")
            )
        if kind is list:
            return [self.pack(item) for item in value]
        if kind is dict:  # most of a result, so plain keys and items are spared a call
            return {
                key if type(key) is str else self._pack_key(key): (
                    item if type(item) in _NATIVE else self.pack(item)
                )
                for key, item in value.items()
            }
        return self._pack_object(value)

    def _pack_key(self, key: Any) -> Any:
        packed = self.pack(key)
        return _HashableExt(packed) if isinstance(packed, msgpack.Ext) else packed

    def _pack_object(self, value: Any) -> Any:
        for module, name, tag, flatten in _PAYLOAD_TYPES:
            if isinstance(value, getattr(sys.modules.get(module), name, ())):
                header, data = flatten(value)
                self.buffers.append(data)
                return self._extension(tag, len(self.buffers) - 1, *header)
        if output := vllm_outputs.kind_of(value):
            return self._extension(Tag.VLLM_OUTPUT, output, vllm_outputs.fields_of(value))
        if (names := classes.field_names(type(value))) is not None:
            fields = {name: getattr(value, name) for name in names if hasattr(value, name)}
            return self._extension(Tag.RECORD, classes.name_of(type(value)), fields)
        for base, tag in _COLLECTIONS.items():
            if isinstance(value, base):
                return self._extension(tag, *value)
        match value:
            case enum.Enum():
                return self._extension(Tag.ENUM, classes.name_of(type(value)), value.value)
            case SimpleNamespace():  # what a record of an unknown class was decoded to
                return self._extension(Tag.RECORD, classes.name_of(SimpleNamespace), vars(value))
            case slice():
                return self._extension(Tag.SLICE, value.start, value.stop, value.step)
            case complex():
                return self._extension(Tag.COMPLEX, value.real, value.imag)
            case datetime.datetime():
                return self._extension(Tag.DATETIME, value.isoformat())
            case bytearray() | memoryview():
                return bytes(value)
            case str():
                return str.__str__(value)
            case Mapping():
                return self.pack(dict(value))
            case Sequence():
                return self.pack(list(value))
        raise CodecError(f"a value of type {type(value).__name__} cannot be encoded")

    def _extension(self, tag: Tag, *parts: Any) -> msgpack.Ext:
        return msgpack.Ext(int(tag), serialise([self.pack(part) for part in parts]))


class _HashableExt:
    """An extension value as a map's key: `Ext` itself cannot be hashed."""

    def __init__(self, ext: msgpack.Ext) -> None:
        self.ext = ext


def serialise(packed: Any) -> bytes:
    return msgpack.encode(packed, enc_hook=lambda key: key.ext)


class Unpacker:
    """Rebuilds one message's values from msgpack bytes and the message's buffers."""

    def __init__(self, buffers: Sequence[memoryview], copy: bool) -> None:
        self.unused_buffers = dict(enumerate(buffers))
        self._copy = copy

    def unpack(self, data: Any) -> Any:
        return msgpack.decode(data, ext_hook=self._build)

    def _build(self, tag: int, data: memoryview) -> Any:
        check_framing(data)
        parts = self.unpack(data)
        if type(parts) is not list:
            raise CodecError(f"extension type {tag} does not hold a list")
        if tag in _BUILDERS:
            return _BUILDERS[tag](*parts)
        if tag not in _PAYLOAD_BUILDERS:
            raise CodecError(f"unknown extension type {tag}")
        # Each buffer is used once, or a small message could ask for many copies of a large one.
        if parts[0] not in self.unused_buffers:
            raise CodecError(f"buffer {parts[0]} is missing or used twice")
        return _PAYLOAD_BUILDERS[tag](parts[1:], self.unused_buffers.pop(parts[0]), self._copy)


def check_framing(data: memoryview) -> None:
    """Checks msgpack's lengths without building values, so that a false one allocates nothing."""
    _raw_decoder.decode(data)


_raw_decoder = msgpack.Decoder(msgspec.Raw)
