"""One line of a store's listing."""

from typing import NamedTuple


class Entry(NamedTuple):
    key: str
    size: int  # bytes
    modified: float  # seconds since the epoch
