"""A Redis server as a child process, for `reelmill run` and `reelmill up`."""

from __future__ import annotations

import contextlib
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import redis

from reelmill.tasks.errors import Unavailable
from reelmill.tasks.processes import child_process

INSTALL_REDIS = "apt install redis-server, or brew install redis"
_SOCKET_PATH = r"[A-Za-z0-9_./-]{1,100}"  # short enough for a socket, and needs no URL escapes


def redis_program() -> str | None:
    return shutil.which("redis-server") or shutil.which("valkey-server")


@contextlib.contextmanager
def private_redis(program: str, folder: Path) -> Iterator[str]:
    """Runs a server until the block ends, and yields its URL."""
    with socket_for(folder) as socket, redis_server(program, folder, socket):
        yield f"unix://{socket}"


@contextlib.contextmanager
def socket_for(folder: Path) -> Iterator[Path]:
    """In `folder` if its path allows, else in a temporary one that only this user can open."""
    if re.fullmatch(_SOCKET_PATH, str(folder / "redis.sock")):
        yield folder / "redis.sock"
        return
    with tempfile.TemporaryDirectory(prefix="reelmill-", dir="/tmp") as short:
        yield Path(short, "redis.sock")


@contextlib.contextmanager
def redis_server(program: str, folder: Path, socket: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Keeps its data in `folder`, and listens on `socket` alone, which only this user can open."""
    log = folder / "redis.log"
    command = [program, "--port", "0", "--unixsocket", str(socket), "--unixsocketperm", "700"]
    command += ["--dir", str(folder), "--logfile", str(log), "--save", ""]
    command += ["--appendonly", "yes"]
    with child_process.child(command, stdout=subprocess.DEVNULL, stderr=sys.stderr) as process:
        while not _is_ready(f"unix://{socket}"):
            if process.poll() is not None:
                lines = log.read_text(errors="replace").splitlines() if log.exists() else []
                last = "".join(lines[-1:])
                raise Unavailable(f"{program} stopped with status {process.returncode}. {last}")
            time.sleep(0.02)
        yield process


def _is_ready(url: str) -> bool:
    with (
        contextlib.suppress(redis.ConnectionError),
        redis.Redis.from_url(url, retry=None) as client,
    ):
        return bool(client.ping())
    return False
