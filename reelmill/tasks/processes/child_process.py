"""Child processes that cannot outlive their parent, even after kill -9.

Run as a script, this file is a wrapper process: it starts a command in a process group of its own
and kills that group when its standard input closes, which the parent's death does.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any

_PR_SET_PDEATHSIG = 1


@contextlib.contextmanager
def child(
    command: Sequence[str], *, grace: float = 10, **options: Any
) -> Iterator[subprocess.Popen[bytes]]:
    """On leaving, the command gets SIGTERM and `grace` seconds. Ctrl-C does not reach it."""
    process = subprocess.Popen(
        [sys.executable, "-I", "-S", __file__, *command],
        stdin=subprocess.PIPE,
        start_new_session=True,
        **options,
    )
    try:
        yield process
    finally:
        try:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(grace)
        finally:
            process.communicate()


def die_with_parent() -> None:
    """For a child to call: Linux kills it, even if hung, when the thread that started it ends."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))


def _run_wrapped(command: list[str]) -> int:
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)

    def kill_group() -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)

    def watch_parent() -> None:
        os.read(0, 1)
        kill_group()

    signal.signal(signal.SIGTERM, lambda *_: process.terminate())
    threading.Thread(target=watch_parent, daemon=True).start()
    status = process.wait()
    kill_group()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(_run_wrapped(sys.argv[1:]))
