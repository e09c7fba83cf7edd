"""A worker's folder for downloads. Those of dead workers are removed when the next one starts."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def scratch_folder(home: Path) -> Iterator[Path]:
    """A running worker holds a lock on its folder, which the system releases however it exits."""
    root = home / "scratch"
    root.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        with _locked(root, wait=True):
            for other in root.iterdir():
                with contextlib.suppress(OSError), _locked(other, wait=False):
                    shutil.rmtree(other)
            folder = Path(tempfile.mkdtemp(dir=root))
            stack.enter_context(_locked(folder, wait=True))
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        yield folder


@contextlib.contextmanager
def _locked(folder: Path, wait: bool) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)
