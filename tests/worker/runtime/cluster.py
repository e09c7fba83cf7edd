"""A queue with short leases, its workers, and jobs that block in the fake engine."""

import contextlib
import json
from pathlib import Path

import psutil
from msgspec.structs import replace

from reelmill.tasks.ledger.records import job_folder, new_id
from reelmill.tasks.service import JobService
from reelmill.tasks.spec import parse_spec
from tests.servers import wait_until
from tests.workers import FakeWorker

LEASE_SECONDS = 2


class Cluster(contextlib.ExitStack):
    def __init__(self, settings, **changes):
        super().__init__()
        self.settings = replace(settings, **{"lease_seconds": LEASE_SECONDS, **changes})
        self.service = JobService.open(self.settings)
        self.folder = self.settings.home_folder
        self.folder.mkdir(parents=True, exist_ok=True)

    def worker(self, **options):
        return self.enter_context(FakeWorker(self.settings, **options))

    def file(self, content=b"sound"):
        (path := self.folder / f"{new_id()}.wav").write_bytes(content)
        return path

    def submit(
        self, address=None, *, fake=None, share=False, metadata=None, after_pinning=None, **fields
    ):
        """`after_pinning` is called once the input is pinned, before any worker can see the job."""
        address = str(address or self.file())
        metadata = {"fake": fake or {}, **(metadata or {})}
        spec = parse_spec({"input": address, "metadata": metadata, **fields})
        staged = self.service.stage(address, share=share)
        if after_pinning:
            after_pinning()
        return self.service.submit(spec, staged)

    def submit_blocked(self, worker, address=None, *, fake=None, **fields):
        """Returns a job that has reached this worker's engine, and blocks there until `unblock`."""
        gate = {"gate": str(self.folder / new_id())}
        job_id = self.submit(address, fake=gate | (fake or {}), **fields)
        wait_until(lambda: worker.events(job_id), what="the job's start")
        return job_id

    def gate_file(self, job_id):
        """The fake engine blocks the job until this file exists."""
        return Path(self.service.record(job_id).definition.spec.metadata["fake"]["gate"])

    def unblock(self, job_id):
        self.gate_file(job_id).touch()

    def wait_for_end(self, job_id):
        """Returns the error's code or else the status, and the attempts used."""
        wait_until(lambda: self.service.info(job_id).status.final, 60, "the job's end")
        info = self.service.info(job_id)
        return info.error.code if info.error else info.status.value, info.attempts

    def stored(self, job_id):
        folder = job_folder(job_id)
        return sorted(each.key.removeprefix(folder) for each in self.service.store.entries(folder))


def logged(worker, event, job_id=None):
    lines = [json.loads(line) for line in worker.log.split("\n")[:-1] if line.startswith("{")]
    return [line for line in lines if line["event"] == event and job_id in (None, line.get("job"))]


def decoder_of(worker, path):
    """The child that has this file open, once there is one."""

    def find():
        for child in psutil.Process(worker.process.pid).children():
            with contextlib.suppress(psutil.Error):
                if any(file.path == str(path) for file in child.open_files()):
                    return child
        return None

    return wait_until(find, what="the decoder's start")


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
