"""A Redis server of our own, for `reelmill run` and `reelmill up`."""

from __future__ import annotations

import contextlib
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import redis

from reelmill.tasks import tether
from reelmill.tasks.errors import Unavailable


def redis_program() -> str | None:

    return shutil.which("redis-server") or shutil.which("valkey-server")


@contextlib.contextmanager
def private_redis(program: str, folder: Path) -> Iterator[str]:
    """Gives its URL. It listens on a socket in `folder` alone, which only this user can open."""
    socket, log = folder / "redis.sock", folder / "redis.log"
    command = [program, "--port", "0", "--unixsocket", str(socket), "--unixsocketperm", "700"]
    command += ["--dir", str(folder), "--logfile", str(log), "--save", ""]
    command += ["--appendonly", "yes"]
    url = f"unix://{socket}"
    with tether.child(command, stdout=subprocess.DEVNULL, stderr=sys.stderr) as process:
        while not _answers(url):
            if process.poll() is not None:
                last = log.read_text().strip().splitlines()[-1] if log.exists() else ""
                raise Unavailable(f"{program} stopped with status {process.returncode}. {last}")
            time.sleep(0.02)
        yield url


def _answers(url: str) -> bool:
    with (
        contextlib.suppress(redis.ConnectionError),
        redis.Redis.from_url(url, retry=None) as client,
    ):
        return bool(client.ping())
    return False
