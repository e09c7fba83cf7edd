"""A Redis and a worker for one benchmark, and a gauge of the worker's memory."""

import contextlib
import os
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
def serving(make_worker=Worker, **changes):
    """Gives a client and the worker. `REELMILL_ENGINE` and its like apply."""
    os.environ.update(LOOPBACK_ONLY)
    with tempfile.TemporaryDirectory() as home, Redis(home) as redis:
        settings = replace(Settings.read(), home=home, store=None, redis_url=redis.url, **changes)
        with make_worker(settings) as worker:
            yield Client(settings=settings), worker


@contextlib.contextmanager
def peak_memory(worker):
    """Gives a list whose one item is the peak resident MiB of the worker and all its children."""
    peak, done, root = [0.0], threading.Event(), psutil.Process(worker.process.pid)

    def watch():
        while not done.wait(0.1):
            with contextlib.suppress(psutil.NoSuchProcess):
                family = [root, *root.children(recursive=True)]
                peak[0] = max(peak[0], sum(p.memory_info().rss for p in family) / 2**20)

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield peak
    finally:
        done.set()
        thread.join()
