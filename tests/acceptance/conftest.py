"""Real weights behind real Redis and Celery. One worker per engine serves all of these tests."""

import pytest

from reelmill import Client
from reelmill.tasks.ledger.records import new_id
from reelmill.tasks.settings import Settings
from tests.needs import need_model, need_module
from tests.workers import Worker

SPEECH = "openai/whisper-base"
VISION = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"


def serve(engine, command, redis_server, tmp_path_factory):
    for name in (SPEECH, VISION):
        need_model(name)
    settings = Settings(
        home=str(tmp_path_factory.mktemp(engine)),
        redis_url=redis_server.url,
        namespace=new_id(),
        engine=engine,
        speech_model=SPEECH,
        vision_model=VISION,
        lease_seconds=5,
    )
    return Worker(settings, command=command)


@pytest.fixture(scope="session")
def worker(redis_server, tmp_path_factory):
    """On the engine that this machine's users would get."""
    with serve("auto", ["reelmill", "worker"], redis_server, tmp_path_factory) as running:
        yield running


@pytest.fixture(scope="module")
def transformers_worker(redis_server, tmp_path_factory):
    command = ["celery", "-A", "reelmill.worker", "worker", "--loglevel", "info"]
    with serve("transformers", command, redis_server, tmp_path_factory) as running:
        yield running


@pytest.fixture(scope="module")
def vllm_worker(redis_server, tmp_path_factory):
    need_module("vllm")
    with serve("vllm", ["reelmill", "worker"], redis_server, tmp_path_factory) as running:
        yield running


@pytest.fixture(scope="session")
def client(worker):
    return Client(settings=worker.settings)
