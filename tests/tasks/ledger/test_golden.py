"""What an earlier release left in Redis. These files never change; a new format adds new ones."""

import hashlib
import json

import pytest

from reelmill.tasks.errors import Unavailable
from reelmill.tasks.ledger.records import Source, input_key
from reelmill.tasks.service import Desk
from tests.needs import ROOT
from tests.servers import wait_until
from tests.workers import FakeWorker

ENDED, WAITING = "018bcfe56800" + "a" * 20, "018bcfe56800" + "b" * 20


@pytest.fixture
def desk(settings):
    desk = Desk.open(settings)
    redis = desk.ledger.redis
    write = {"string": redis.set, "zset": redis.zadd}
    write["hash"] = lambda key, fields: redis.hset(key, mapping=fields)
    for key, entry in json.loads((ROOT / "tests/golden/ledger_v1.json").read_bytes()).items():
        for kind, value in entry.items():
            write[kind](desk.ledger.prefix + key, value)
    return desk


def test_a_record_of_version_1_is_read(desk):
    (record,) = desk.ledger.due_deliveries("output", 60, 10)
    info, spec = record.info, record.order.spec
    assert (info.id, info.status, info.key, info.attempts) == (ENDED, "succeeded", "talk", 1)
    assert info.finished_at.isoformat() == "2023-11-14T22:13:23+00:00"
    assert (record.tenant, record.result_key) == ("ann", f"jobs/{ENDED}/result-1.msgpack")
    assert spec.options() == {"prompt": "Wer grüßt?", "sampling": {"max_tokens": 9}}
    assert record.order.source == Source(
        spec.input, spec.input, "5d41@2023-11-14T22:13:20Z", '"5d41"'
    )
    assert desk.counts(info.batch)["succeeded"] == 1
    assert desk.ledger.accept("0" * 32, record.order, "ann", None, "talk") == ENDED


def test_a_record_of_a_later_version_is_not_guessed_at(desk):
    key = f"{desk.ledger.prefix}job:{ENDED}"
    order = json.loads(desk.ledger.redis.hget(key, "order"))
    desk.ledger.redis.hset(key, "order", json.dumps(order | {"version": 1000}))
    with pytest.raises(Unavailable, match="newer release"):
        desk.record(ENDED)


def test_a_worker_runs_a_message_of_version_1(desk, settings):
    ledger, message = desk.ledger, (ROOT / "tests/golden/celery_message_v1.json").read_text()
    desk.delete(ENDED)
    desk.store.put(input_key(WAITING), b"sound")
    ledger.redis.delete(f"{ledger.prefix}sent:reelmill.transcribe:2")  # so no reaper sends another
    ledger.redis.lpush(f"{ledger.prefix}reelmill.transcribe:2", message)
    with FakeWorker(settings):
        wait_until(lambda: desk.info(WAITING).status.final)
    assert desk.result(WAITING).text == f"sha256:{hashlib.sha256(b'sound').hexdigest()}"
