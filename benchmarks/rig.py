"""A Redis and a worker for one benchmark, and gauges to read while it runs."""

import contextlib
import os
import statistics
import tempfile
import threading

import psutil
from msgspec.structs import replace

from reelmill import Client
from reelmill.tasks.settings import Settings
from tests.loopback import LOOPBACK_ONLY
from tests.servers import Redis
from tests.workers import Worker


@contextlib.contextmanager
def serving(make_worker=Worker, wait=True, **changes):
    """Gives a client and the worker. `REELMILL_ENGINE` and its like apply."""
    os.environ.update(LOOPBACK_ONLY)
    with tempfile.TemporaryDirectory() as home, Redis(home) as redis:
        settings = replace(Settings.read(), home=home, store=None, redis_url=redis.url, **changes)
        worker = make_worker(settings).start(wait)
        with contextlib.ExitStack() as stack:
            stack.push(worker)
            yield Client(settings=settings, share_files=False), worker


@contextlib.contextmanager
def _gauge(read, summarise):
    """Gives a list that holds the summary of the readings once the block has ended."""
    readings, summary, done = [], [], threading.Event()

    def watch():
        while not done.wait(0.1):
            with contextlib.suppress(psutil.NoSuchProcess):
                readings.append(read())

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield summary
    finally:
        done.set()
        thread.join()
    summary.append(float(summarise(readings)))


def peak_memory(worker):
    """Resident MiB of the worker and all its children."""
    root = psutil.Process(worker.process.pid)

    def read():
        return sum(p.memory_info().rss for p in [root, *root.children(recursive=True)]) / 2**20

    return _gauge(read, max)


def gpu_busy():
    """The percentage of time in which a kernel ran."""
    import torch

    return _gauge(torch.cuda.utilization, statistics.mean)


def peak_gpu_memory():
    """MiB in use on the card, by any process."""
    import torch

    return _gauge(lambda: torch.cuda.device_memory_used() / 2**20, max)
