import pytest
from msgspec.structs import replace

from reelmill.tasks.ledger.connection import connect
from reelmill.tasks.processes.private_redis import private_redis, redis_program
from reelmill.worker.runtime.celery_app import create_app


@pytest.mark.parametrize("query", ["", "?db=3"])
def test_celery_and_the_ledger_use_the_same_database_of_a_unix_socket(settings, tmp_path, query):
    with private_redis(redis_program(), tmp_path) as url:
        app = create_app(replace(settings, redis_url=url + query))
        with app.connection_for_read() as connection:
            connection.default_channel.client.set("written-by", "celery")
        assert connect(url + query).get(f"{settings.namespace}:written-by") == "celery"
