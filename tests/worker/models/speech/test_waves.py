import asyncio

import pytest

from reelmill.worker.models.speech.waves import Waves


def released_after_each(outcomes, size):
    """Clips are all being encoded, and end one by one. Gives how many have gone on by then."""

    async def main():
        waves = Waves(size * 30)
        loop = asyncio.get_running_loop()
        encodings = [loop.create_future() for _ in outcomes]
        tasks = [asyncio.create_task(waves.join(each, 30)) for each in encodings]
        counts = []
        await asyncio.sleep(0)
        for encoding, task, outcome in zip(encodings, tasks, outcomes, strict=True):
            if outcome == "cancelled":
                task.cancel()
            elif outcome == "failed":
                encoding.set_exception(ValueError())
            else:
                encoding.set_result(outcome)
            for _ in range(3):
                await asyncio.sleep(0)
            counts.append(sum(t.done() and not t.cancelled() and not t.exception() for t in tasks))
        return counts

    return asyncio.run(main())


def test_a_wave_leaves_when_it_is_full_or_nothing_more_is_coming():
    assert released_after_each(["rows"] * 5, size=3) == [0, 0, 3, 3, 5]
    assert released_after_each(["rows"], size=3) == [1]


@pytest.mark.parametrize("last", ["cancelled", "failed"])
def test_a_clip_that_never_comes_holds_nobody_up(last):
    assert released_after_each(["rows", "rows", last], size=8) == [0, 0, 2]
