import asyncio
import threading

import pytest
import torch

from reelmill.worker.batcher import BATCHES_BEFORE_GROWING, AsyncBatcher, Batcher


@pytest.fixture(params=["thread", "event loop"])
def outcomes(request):
    return on_a_thread if request.param == "thread" else on_the_loop


def on_the_loop(items, fault):
    batches = []

    async def run(batch):
        batches.append(batch)
        if error := fault(batch):
            raise error
        return [-item for item in batch]

    async def main():
        batcher = AsyncBatcher("encoder", run, limit=8)
        await batcher.submit(0)
        return await asyncio.gather(*map(batcher.submit, items), return_exceptions=True)

    return asyncio.run(main()), batches[1:]


def on_a_thread(items, fault):
    """Each item's answer or error, and the batches that ran. The first item runs alone."""
    batches, busy, all_waiting = [], threading.Event(), threading.Event()

    def run(entries):
        busy.set()
        all_waiting.wait()
        batches.append([entry.item for entry in entries])
        if error := fault(batches[-1]):
            raise error
        for entry in entries:
            entry.resolve(-entry.item)

    async def main():
        batcher = Batcher("encoder", run, limit=8)
        first = asyncio.create_task(batcher.submit(0))
        await asyncio.to_thread(busy.wait)
        rest = asyncio.gather(*map(batcher.submit, items), return_exceptions=True)
        await asyncio.sleep(0)
        all_waiting.set()
        try:
            return (await asyncio.wait_for(asyncio.gather(first, rest), 30))[1]
        finally:
            await batcher.close()

    return asyncio.run(main()), batches[1:]


def test_out_of_memory_halves_the_batch_and_loses_no_item(outcomes):
    answers, batches = outcomes(range(1, 9), lambda b: len(b) > 2 and torch.OutOfMemoryError())
    assert answers == [-item for item in range(1, 9)]
    assert list(map(len, batches)) == [8, 4, 2, 2, 2, 2]


def test_an_item_that_never_fits_fails_alone(outcomes):
    error = torch.OutOfMemoryError()
    assert outcomes([1, 2, 3], lambda batch: 2 in batch and error)[0] == [-1, error, -3]


def test_a_bad_item_fails_alone(outcomes):
    error = ValueError()
    assert outcomes([1, 2, 3], lambda batch: 2 in batch and error)[0] == [-1, error, -3]


def test_a_halved_batch_grows_back_once_memory_is_there_again(outcomes):
    faults = iter([None, torch.OutOfMemoryError(), torch.OutOfMemoryError()])
    items = range(1, 1 + (2 + 4) * BATCHES_BEFORE_GROWING + 16)
    answers, batches = outcomes(items, lambda _: next(faults, None))
    assert answers == [-item for item in items]
    growing = [2] * BATCHES_BEFORE_GROWING + [4] * BATCHES_BEFORE_GROWING
    assert list(map(len, batches)) == [8, 4, *growing, 8, 8]
