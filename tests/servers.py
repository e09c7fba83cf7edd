"""Real servers on loopback, started and ended by the tests."""

import contextlib
import signal
import socket
import subprocess
import sys
import time

import redis

from tests.needs import need_module, need_program


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=30, what="the condition"):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{what} did not hold within {seconds} s"
        time.sleep(0.02)
    return value


class Server:
    """Can be killed and started again on the same port and data."""

    def __init__(self, command, port):
        self.command = command
        self.port = port
        self.process = None

    def start(self):
        quiet = subprocess.DEVNULL
        self.process = subprocess.Popen(self.command, stdout=quiet, stderr=quiet)
        wait_until(self._started, 120, self.command[0])
        return self

    def _started(self):
        assert self.process.poll() is None, f"{self.command} stopped"
        return self.answers()

    def answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def kill(self):
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()

    __enter__ = start

    def __exit__(self, *_):
        self.kill()


class Redis(Server):
    def __init__(self, folder, *settings):
        port = free_port()
        command = [need_program("redis-server"), "--bind", "127.0.0.1", "--port", str(port)]
        command += ["--dir", str(folder), "--save", "", "--appendonly", "yes", *settings]
        super().__init__(command, port)
        self.url = f"redis://127.0.0.1:{port}/0"

    def answers(self):
        with contextlib.suppress(redis.ConnectionError), redis.Redis.from_url(self.url) as client:
            return super().answers() and client.ping()


class Moto(Server):
    def __init__(self):
        need_module("moto")
        port = free_port()
        super().__init__(
            [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], port
        )
        self.url = f"http://127.0.0.1:{port}"
