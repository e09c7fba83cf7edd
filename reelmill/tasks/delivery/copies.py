"""The copy of a result in a job's `output`. It never replaces a file of another job."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator

import msgspec

from reelmill.tasks.errors import Unavailable
from reelmill.tasks.formats.file_formats import ERROR_EXTENSION, FORMATS, file_stem
from reelmill.tasks.result import Result, Status
from reelmill.tasks.spec import Output
from reelmill.tasks.storage.store import Store, open_store


class _Owner(msgspec.Struct):
    id: str


def copy_to_output(result: Result, output: Output, *, retried: bool = False) -> None:
    """Safe to repeat. Raises `Unavailable` while the destination cannot be written.

    With `retried`, the error file of the job's earlier ending goes. A cancelled job writes nothing.
    """
    store = open_store(output.to)
    if result.status == Status.SUCCEEDED:
        # One order for all jobs, so that two which race for a name meet at their first file.
        wanted = [each for name, each in sorted(FORMATS.items()) if name in output.formats]
        files = {each.extension: each.render(result) for each in wanted}
    elif result.status == Status.FAILED:
        files = {ERROR_EXTENSION: FORMATS["json"].render(result)}
    else:
        files = {}
    if retried:
        _remove_error_file(store, result)
    for stem in _stems(result.key):
        named = {stem + extension: data for extension, data in files.items()}
        if _is_free(store, named) and all(_place(store, *file) for file in named.items()):
            return


def _stems(key: str) -> Iterator[str]:
    stem = file_stem(key)
    return itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(1)))


def _is_free(store: Store, files: dict[str, bytes]) -> bool:
    """Keeps a job's formats under one stem. A bucket that we may only write passes unseen."""
    with contextlib.suppress(Unavailable):
        return len(files) < 2 or all(store.get(key) in (None, data) for key, data in files.items())
    return True


def _place(store: Store, key: str, data: bytes) -> bool:
    return store.put(key, data) or store.get(key) == data


def _remove_error_file(store: Store, result: Result) -> None:
    """Other retried jobs leave gaps in the numbering, so a missing name does not end the search."""
    missing = 0
    for stem in _stems(result.key):
        data = store.get(stem + ERROR_EXTENSION)
        missing = missing + 1 if data is None else 0
        if missing > 8:
            return
        with contextlib.suppress(msgspec.DecodeError):
            if data and msgspec.json.decode(data, type=_Owner).id == result.id:
                store.delete(stem + ERROR_EXTENSION)
                return
