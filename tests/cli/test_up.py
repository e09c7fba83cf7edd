import contextlib
import os
import signal
import socket
import subprocess
import sys

import httpx
import psutil
import pytest

from reelmill import Client
from reelmill.tasks.settings import Settings
from tests.cli.commands import command, reelmill
from tests.needs import ROOT, need_program
from tests.servers import wait_until

FAKE = [sys.executable, "-m", "tests.fakes", "--no-decoding"]


class Up:
    def __init__(self, home, worker=FAKE):
        need_program("redis-server")
        self.variables = {"REELMILL_HOME": str(home), "REELMILL_TASKS": "transcribe"}
        self.variables["REELMILL_LEASE_SECONDS"] = "1"
        before = (
            f"import reelmill.cli.supervisor; reelmill.cli.supervisor.WORKER_COMMAND = {worker!r}"
        )
        self.process = psutil.Popen(
            command("up", "--port", 0, before=before),
            env=os.environ | self.variables,
            cwd=ROOT,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __enter__(self):
        self.url = self.process.stdout.readline().split()[-1]
        settings = Settings.read(self.variables)
        assert settings.redis_url.startswith("unix://")
        self.client = Client(settings=settings)
        return self

    def __exit__(self, *_):
        with contextlib.suppress(psutil.NoSuchProcess):
            self.process.terminate()
        self.process.wait(30)

    def end(self, number):
        """Signals it, and returns its exit status once all its descendants are gone."""
        descendants = self.process.children(recursive=True)
        assert len(descendants) >= 4
        self.process.send_signal(number)
        status = self.process.wait(30)
        wait_until(lambda: not any(map(_alive, descendants)), 10, "the end of all children")
        return status

    def kill_redis_and_worker(self):
        children = [child for wrapper in self.process.children() for child in wrapper.children()]
        assert len(children) == 2
        for child in children:
            child.kill()
        wait_until(lambda: not any(map(_alive, children)))


def _alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def test_jobs_outlive_kill_9_and_no_process_does(tmp_path):
    home = tmp_path / ("a long home #" * 9)  # no socket's address can hold it
    (tmp_path / "talk.mp3").write_bytes(b"sound")
    with Up(home) as up:
        done = reelmill("submit", tmp_path / "talk.mp3", "--wait", variables=up.variables)
        assert done.stdout.startswith("sha256:"), done.stderr
        job = up.client.submit(b"slow", metadata={"fake": {"seconds": 1}})
        wait_until(lambda: job.status() == "running")
        up.end(signal.SIGKILL)
    assert Settings.read(up.variables).redis_url == Settings().redis_url
    with Up(home) as up:
        up.client.job(job.id).result(60)
        jobs = httpx.get(f"{up.url}/v1/jobs", trust_env=False).json()["jobs"]
        assert [each["status"] for each in jobs] == ["succeeded"] * 2
        assert up.end(signal.SIGINT) == 0


def test_what_dies_is_started_again_and_a_second_up_is_refused(tmp_path):
    with Up(tmp_path) as up:
        first = up.client.submit(b"first")
        first.result(60)
        second = reelmill("up", "--port", 0, variables=up.variables)
        assert second.returncode == 1
        assert f"already runs on {tmp_path}, as process {up.process.pid}" in second.stderr
        up.kill_redis_and_worker()
        wait_until(lambda: httpx.get(f"{up.url}/readyz", trust_env=False).is_success)
        later = up.client.submit(b"later")
        later.result(60)
        assert later.info().worker != first.info().worker
        named = up.variables | {"REELMILL_REDIS_URL": "redis://127.0.0.1:9/0"}
        assert Settings.read(named).redis_url == "redis://127.0.0.1:9/0"


def test_a_worker_that_cannot_start_ends_it(tmp_path, capfd):
    up = Up(tmp_path, [sys.executable, "-c", "raise SystemExit('no such model')"])
    assert up.process.wait(60) == 1
    stderr = capfd.readouterr().err
    assert stderr.count("no such model") == 1
    assert "reelmill doctor" in stderr


@pytest.mark.parametrize(
    ("fault", "words"), [("port", "--port"), ("PATH", "install"), ("REELMILL_HOME", "cannot be")]
)
def test_it_says_why_it_cannot_start(tmp_path, fault, words):
    need_program("redis-server")
    (tmp_path / "file").touch()
    variables = {"REELMILL_HOME": str(tmp_path), fault: str(tmp_path / "file")}
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = reelmill("up", "--port", taken.getsockname()[1], variables=variables)
    assert done.returncode
    assert words in done.stderr
    assert "Traceback" not in done.stderr
