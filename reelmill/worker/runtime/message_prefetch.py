"""Pops several queued messages in one round trip to Redis, where Kombu spends one on each."""

from __future__ import annotations

import json
from importlib import resources
from typing import Any

MAX_PREFETCH = 32  # messages in one round trip
_SCRIPT = (resources.files("reelmill.tasks.ledger") / "lua" / "pop.lua").read_text()


def prefetch_messages(channel: Any) -> None:
    """After each message from its blocking pop, the channel pops more while threads are free."""
    pop_one = channel.handlers["BRPOP"]

    def pop_several() -> None:
        pop_one()
        count = min(channel.qos.can_consume_max_estimate() or 0, MAX_PREFETCH)
        if not count:
            return
        queues = channel._queue_cycle.consume(len(channel.active_queues))
        # Each queue is one Redis list for each priority.
        lists = [(queue, priority) for priority in channel.priority_steps for queue in queues]
        keys = [channel.global_keyprefix + channel._q_for_pri(*each) for each in lists]
        position, *messages = channel.client.eval(_SCRIPT, len(keys), *keys, count)
        for message in messages:
            channel.connection._deliver(json.loads(message), lists[position][0])

    channel.handlers["BRPOP"] = pop_several
