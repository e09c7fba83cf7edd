"""Encodes dataclasses, msgspec structs and enums by their class's name.

A message never makes us import a module. A class is rebuilt only when this process already has
it; otherwise its fields come back in a `SimpleNamespace`, and an enum as its value.
"""

from __future__ import annotations

import dataclasses
import enum
import sys
import weakref
from types import SimpleNamespace
from typing import Any

import msgspec

from reelmill.codec.errors import CodecError

# Classes that this process has encoded: one defined in a function is not found through its module.
_encoded_classes: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()


def name_of(cls: type) -> str:
    """Also remembers the class, so that this process can decode it."""
    name = f"{cls.__module__}:{cls.__qualname__}"
    _encoded_classes[name] = cls
    return name


def field_names(cls: type) -> tuple[str, ...] | None:
    """None when the class is neither a dataclass nor a struct."""
    if issubclass(cls, msgspec.Struct):
        return cls.__struct_fields__
    if dataclasses.is_dataclass(cls):
        return tuple(field.name for field in dataclasses.fields(cls))
    return None


def build_record(name: str, fields: dict[str, Any]) -> Any:
    cls = _find_class(name)
    # A finaliser would run code on values from the message.
    names = field_names(cls) if cls and not hasattr(cls, "__del__") else None
    if cls is None or names is None:
        return SimpleNamespace(**fields)
    if unknown := fields.keys() - set(names):
        raise CodecError(f"{name} has no field {min(unknown)!r}")
    if issubclass(cls, msgspec.Struct):
        return cls(**fields)
    record: Any = object.__new__(cls)  # __post_init__ ran before encoding and must not run again
    for field in dataclasses.fields(record):
        if field.name in fields:
            object.__setattr__(record, field.name, fields[field.name])
        elif field.default_factory is not dataclasses.MISSING:
            object.__setattr__(record, field.name, field.default_factory())
        elif field.default is not dataclasses.MISSING:
            object.__setattr__(record, field.name, field.default)
        elif field.init:
            raise CodecError(f"{name} lacks its field {field.name!r}")
    return record


def build_enum(name: str, value: Any) -> Any:
    cls = _find_class(name)
    return cls(value) if cls and issubclass(cls, enum.Enum) else value


def _find_class(name: str) -> type | None:
    if name in _encoded_classes:
        return _encoded_classes[name]
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)  # getattr could trigger a lazy import
    return found if isinstance(found, type) else None
