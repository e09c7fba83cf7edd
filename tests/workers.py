"""Celery workers as processes of their own."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.needs import ROOT
from tests.servers import wait_until


class Worker:
    """`with Worker(settings):` runs `reelmill worker` with real models until the block ends."""

    command = ("reelmill", "worker")

    def __init__(self, settings, *, command=None, environment=None, startup_seconds=600):
        self.settings = settings
        self.command = command or self.command
        self.environment = environment or {}
        self.startup_seconds = startup_seconds
        settings.home_folder.mkdir(parents=True, exist_ok=True)
        self.folder = Path(tempfile.mkdtemp(dir=settings.home_folder, prefix="worker-"))

    def start(self, wait=True):
        with (self.folder / "log").open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", *self.command],
                env=os.environ | self.settings.as_environment() | self.environment,
                cwd=ROOT,
                stdout=log,
                stderr=log,
                process_group=0,
            )
        return self.await_ready() if wait else self

    def await_ready(self):
        try:
            wait_until(self._ready, self.startup_seconds, "the worker's start")
        except BaseException:
            self.kill()
            raise
        return self

    def _ready(self):
        assert self.process.poll() is None, f"the worker stopped:\n{self.log[-12000:]}"
        return "worker.ready" in self.log

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def signal(self, number):
        self.process.send_signal(number)

    def kill(self):
        """Ends the worker and all that it started."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    __enter__ = start

    def __exit__(self, failure, *_):
        self.kill()
        if failure:
            print(self.log[-12000:])


class FakeWorker(Worker):
    """Takes `transcribe` jobs with the fake engine of tests/fakes.py."""

    def __init__(self, settings, *, decoding=False, module="tests.fakes", **rest):
        super().__init__(settings, **rest)
        self.command = [module, "--journal", str(self.folder / "journal")]
        self.command += [] if decoding else ["--no-decoding"]
        self.environment = {"REELMILL_TASKS": "transcribe"} | self.environment

    def events(self, job_id=None):
        """What the engine did, in order: start, done or aborted."""
        journal = self.folder / "journal"
        lines = map(json.loads, journal.read_text().splitlines()) if journal.exists() else []
        return [line["event"] for line in lines if job_id in (None, line["job"])]
