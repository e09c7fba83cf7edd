"""Takes waiting messages by the handful. Kombu spends a round trip to Redis on each one."""

from __future__ import annotations

import json
from importlib import resources
from typing import Any

HANDFUL = 32
_SCRIPT = (resources.files("reelmill.tasks.ledger") / "lua" / "pop.lua").read_text()


def prefetch_messages(channel: Any) -> None:
    """After each message that its blocking pop brings, the channel takes more if it has room."""
    take_one = channel.handlers["BRPOP"]

    def take() -> None:
        take_one()
        if not (room := min(channel.qos.can_consume_max_estimate() or 0, HANDFUL)):
            return
        queues = channel._queue_cycle.consume(len(channel.active_queues))
        lists = [(queue, step) for step in channel.priority_steps for queue in queues]
        keys = [channel.global_keyprefix + channel._q_for_pri(*each) for each in lists]
        position, *messages = channel.client.eval(_SCRIPT, len(keys), *keys, room)
        for message in messages:
            channel.connection._deliver(json.loads(message), lists[position][0])

    channel.handlers["BRPOP"] = take
