from celery.utils.imports import symbol_by_name
from msgspec.structs import replace

from reelmill.worker.runtime.celery_app import create_app
from tests.servers import Redis


def test_a_long_outage_does_not_lengthen_the_pause(settings, tmp_path, monkeypatch):
    pauses = []
    with Redis(tmp_path) as redis:
        app = create_app(replace(settings, redis_url=redis.url))
        redis.kill()

        def pause(seconds):
            pauses.append(seconds)
            if len(pauses) == 20:
                redis.start()

        monkeypatch.setattr("kombu.utils.functional.sleep", pause)
        consumer = object.__new__(symbol_by_name(app.conf.worker_consumer))
        with consumer.ensure_connected(app.connection_for_read()) as connection:
            assert connection.connected
    assert pauses == [0.2] * 20
