"""Real decoder processes for a file, without the rest of a worker."""

import asyncio
import contextlib
import dataclasses
from pathlib import Path

from reelmill.tasks.settings import Settings
from reelmill.tasks.spec import JobSpec
from reelmill.worker.hardware import Hardware
from reelmill.worker.media.pool import DecoderPool


@dataclasses.dataclass
class Job:
    path: Path
    spec: JobSpec

    @classmethod
    def of(cls, path, **options):
        return cls(path, JobSpec(str(path), **options))

    def timing(self, stage):
        return contextlib.nullcontext()


@contextlib.contextmanager
def decoder_pool(size, device="cpu", **changes):
    """Gives a function that runs a coroutine, the pool, and its `Hardware`."""
    settings = Settings(decoders=size, **changes)
    hardware = Hardware.of(settings, cuda=device == "cuda")
    with asyncio.Runner() as runner:
        pool = DecoderPool(settings, hardware)
        try:
            yield runner.run, pool, hardware
        finally:
            runner.run(pool.close())


async def collect(replies):
    return [reply async for reply in replies]
