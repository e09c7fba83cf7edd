"""How the ledger and Celery connect to Redis, and which Redis errors count as an outage."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import redis
from redis.backoff import ConstantBackoff
from redis.retry import Retry

from reelmill.tasks.errors import InvalidSettings, Unavailable
from reelmill.tasks.redaction import redact
from reelmill.tasks.settings import Settings

RECONNECT_SECONDS = 0.2  # between a worker's tries to reach a Redis that is down
_OUTAGE_REPLIES = ("MISCONF", "OOM", "READONLY", "BUSY")


def connect(url: str) -> redis.Redis:
    """The ledger's client. Threads share its pool, and wait when all connections are in use."""
    try:
        pool = redis.BlockingConnectionPool.from_url(
            url,
            max_connections=32,
            timeout=30,
            socket_connect_timeout=2,
            socket_timeout=10,
            retry=Retry(ConstantBackoff(0.05), 1),
            decode_responses=True,
        )
    except ValueError as error:
        raise InvalidSettings(f"REELMILL_REDIS_URL: {error}") from None
    return redis.Redis(connection_pool=pool)


def celery_broker_url(url: str) -> str:
    """The same Redis in Celery's spelling, which differs for a Unix socket."""
    if not url.startswith("unix://"):
        return url
    return re.sub(r"(?<=[?&])db=", "virtual_host=", url.replace("unix", "redis+socket", 1))


def celery_broker_settings(settings: Settings) -> dict[str, Any]:
    """The Celery settings with which a worker reads the queues that lua/prelude.lua writes."""
    url = celery_broker_url(settings.redis_url)
    return {
        # The variable CELERY_BROKER_URL overrides `broker_url`, but not these two.
        "broker_read_url": url,
        "broker_write_url": url,
        "broker_connection_retry_on_startup": True,
        "broker_connection_max_retries": None,
        "broker_transport_options": {
            "global_keyprefix": f"{settings.namespace}:",
            "priority_steps": [0, 1, 2, 3],
            "sep": ":",
            "ack_emulation": False,  # lua/reap.lua finds lost messages
            "interval_start": RECONNECT_SECONDS,
            "interval_step": 0,
            "interval_max": RECONNECT_SECONDS,
        },
    }


@contextlib.contextmanager
def redis_errors(url: str) -> Iterator[None]:
    """Turns a Redis that is down, loading, full or read-only into `Unavailable`."""
    try:
        yield
    except redis.RedisError as error:
        if not _is_outage(error):
            raise
        raise Unavailable(f"Redis at {redact(url)} is not available: {error}") from error


def _is_outage(error: redis.RedisError) -> bool:
    """False for an error reply that a retry cannot mend, such as a bug in a script."""
    if isinstance(error, redis.ReadOnlyError | redis.OutOfMemoryError):
        return True
    if isinstance(error, redis.ResponseError):
        return any(word in str(error) for word in _OUTAGE_REPLIES)
    return True


def durability_risks(client: redis.Redis) -> list[str]:
    """The ways in which this Redis could lose accepted jobs, each with its remedy."""
    info = client.info()
    risks = []
    if not info.get("aof_enabled"):
        risks.append("Redis would forget recent jobs in a crash: set `appendonly yes`.")
    if info.get("maxmemory_policy", "noeviction") != "noeviction":
        risks.append("Redis may evict jobs when it is full: set `maxmemory-policy noeviction`.")
    return risks
