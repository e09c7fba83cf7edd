"""The connection to Redis, and what to say when it fails."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import redis
from redis.backoff import ConstantBackoff
from redis.retry import Retry

from reelmill.tasks.errors import InvalidSettings, Unavailable
from reelmill.tasks.redaction import redact


def connect(url: str) -> redis.Redis:
    """Threads share the pool, and wait for a connection when all are in use."""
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


@contextlib.contextmanager
def redis_errors(url: str) -> Iterator[None]:
    """Turns a Redis that is down, loading, full or read-only into `Unavailable`."""
    try:
        yield
    except redis.RedisError as error:
        refused = isinstance(error, redis.ReadOnlyError | redis.OutOfMemoryError)
        if isinstance(error, redis.ResponseError) and not refused:
            passing = ("MISCONF", "OOM", "READONLY", "BUSY")
            if not any(word in str(error) for word in passing):
                raise
        raise Unavailable(f"Redis at {redact(url)} is not available: {error}") from error


def durability_risks(client: redis.Redis) -> list[str]:
    """The ways in which this Redis could lose accepted jobs, each with its remedy."""
    info = client.info()
    risks = []
    if not info.get("aof_enabled"):
        risks.append("Redis would forget recent jobs in a crash: set `appendonly yes`.")
    if info.get("maxmemory_policy", "noeviction") != "noeviction":
        risks.append("Redis may evict jobs when it is full: set `maxmemory-policy noeviction`.")
    return risks
