"""Changes to the ledger's Lua that exist in tests only: a clock to set, and guards to remove."""

import base64
import json

from reelmill import codec
from reelmill.tasks.ledger.ledger import Ledger
from reelmill.tasks.ledger.records import (
    DEFAULT_TENANT,
    LEDGER_VERSION,
    JobDefinition,
    Source,
    new_id,
)
from reelmill.tasks.spec import parse_spec

GUARD_REMOVALS = {
    "fencing": {"job.status == 'running' and job.attempt == attempt": "true"},
    "reaping": {
        "local lease, max_attempts, limit =": "do return 0 end local lease, max_attempts, limit ="
    },
}
FAKE_CLOCK = {
    "redis.call('TIME')": "{redis.call('GET', ns .. 'clock'), 0}",
    "redis.call('INFO', 'server')": "'uptime_in_seconds:' .. redis.call('GET', ns .. 'uptime')",
}


def patch_scripts(ledger, changes):
    for old, new in changes.items():
        texts = {name: script.script for name, script in ledger._scripts.items()}
        assert any(old in text for text in texts.values()), f"no script holds {old!r} any more"
        for name, text in texts.items():
            ledger._scripts[name] = ledger.redis.register_script(text.replace(old, new))
    return ledger


class FakeClockLedger(Ledger):
    """Time stands still until `advance_clock`."""

    def __init__(self, settings):
        super().__init__(settings)
        patch_scripts(self, FAKE_CLOCK)
        self.redis.mset({f"{self.prefix}clock": 1_700_000_000, f"{self.prefix}uptime": 10**6})

    def advance_clock(self, seconds):
        self.redis.incrby(f"{self.prefix}clock", seconds)
        self.redis.incrby(f"{self.prefix}uptime", seconds)

    def simulate_restart(self):
        self.redis.set(f"{self.prefix}uptime", 0)


def definition_of(replies=None, **fields):
    spec = parse_spec({"input": "s3://media/a.wav", **fields})
    return JobDefinition(LEDGER_VERSION, spec, Source(spec.input, spec.input), replies or {})


def accept(ledger, job_id=None, batch=None, **fields):
    return ledger.accept(job_id or new_id(), definition_of(**fields), DEFAULT_TENANT, batch, "a")


def queues(ledger):
    """In the order in which a worker empties them."""
    return [f"{ledger.prefix}reelmill.transcribe{step}" for step in ("", ":1", ":2", ":3")]


def job_id_in(message):
    return codec.decode(base64.b64decode(json.loads(message)["body"]))[0][0]


def pop(ledger):
    """The job in the next message, as a worker would take it."""
    for queue in queues(ledger):
        if message := ledger.redis.rpop(queue):
            return job_id_in(message)
    return None
