import asyncio

import pytest
import tenacity

from reelmill.tasks.errors import QueueFull, Unavailable
from reelmill.tasks.retry import Retrier, RetryPolicy, Stopped, backoff_seconds


def failing(*errors):
    """A function that raises each error in turn, and then returns "done"."""
    remaining = list(errors)

    def function():
        if remaining:
            raise remaining.pop(0)
        return "done"

    return function


def test_each_failure_is_reported_and_followed_by_one_wait():
    errors = [Unavailable("first"), Unavailable("second"), Unavailable("third")]
    reported = []
    waits = []
    policy = RetryPolicy(Unavailable, tenacity.wait_exponential(max=3), on_retry=reported.append)
    assert policy.call(failing(*errors), waits.append) == "done"
    assert (reported, waits) == (errors, [1, 2, 3])


def test_another_exception_is_not_retried():
    policy = RetryPolicy(Unavailable, tenacity.wait_none())
    function = failing(Unavailable(), ValueError())
    with pytest.raises(ValueError):
        asyncio.run(policy.call_async(lambda: asyncio.to_thread(function)))


def test_a_retrier_gives_up_on_an_outage_but_not_on_a_full_queue():
    with_retries = Retrier(outage_seconds=0)
    assert with_retries(failing(QueueFull())) == "done"
    with pytest.raises(Unavailable):
        with_retries(failing(QueueFull(), Unavailable()))


def test_a_stopped_retrier_stops_waiting():
    with_retries = Retrier(60, report=lambda _: with_retries.stop.set())
    with pytest.raises(Stopped):
        with_retries(failing(Unavailable()))


def test_the_backoff_doubles_up_to_its_limit():
    assert [backoff_seconds(n, 0.5, 30) for n in (0, 1, 5, 6, 10**6)] == [0.5, 1, 16, 30, 30]
