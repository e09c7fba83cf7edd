"""The real pipeline in this process, with tiny random models and a window of 2,048 tokens."""

import asyncio

import pytest
from msgspec.structs import replace

from reelmill.tasks.service import JobService
from reelmill.tasks.spec import parse_spec
from reelmill.worker.media.pool import DecoderPool
from reelmill.worker.models.loading import load_models
from reelmill.worker.pipelines.attempt import Attempt
from reelmill.worker.pipelines.pipeline import Pipeline
from tests import random_models


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    from reelmill.tasks.settings import Settings

    home = tmp_path_factory.mktemp("tiny")
    settings = Settings(
        home=str(home),
        engine="transformers",
        speech_model=str(random_models.glm_asr(home / "glm")),
        vision_model=str(random_models.smolvlm(home / "smolvlm", window=2048)),
    )
    with asyncio.Runner() as runner:
        models = runner.run(load_models(settings, {"ask"}))
        yield runner, models
        runner.run(models.close())


class Bench:
    """Runs each job on a pipeline of its own, as another worker would, and notes what it did."""

    def __init__(self, runner, models, settings):
        self.runner, self.models, self.settings = runner, models, settings
        self.service = JobService.open(settings)
        self.requests, self.readings, self.most_at_once, self._at_once = [], [], 0, 0

    def ask(self, path, tenant="a", settings=None, **options):
        self.requests.clear()
        self.readings.clear()
        service = self.service.for_tenant(tenant)
        spec = parse_spec({"input": path, "prompt": "What is there?", "max_tokens": 8} | options)
        record = service.ledger.claim(service.submit(spec, service.stage(str(path))), "bench")
        return self.runner.run(self._run(record, replace(self.settings, **settings or {})))

    async def _run(self, record, settings):
        self.pipeline = Pipeline(settings, self.service.store, self.models, settings.home_folder)
        try:
            return await self.pipeline.run(Attempt(record, self.service.store))
        finally:
            await self.pipeline._decoders.close()

    def texts(self):
        return [self.models.vision[0].text_of(request.prompt.text_ids) for request in self.requests]


@pytest.fixture
def bench(tiny, settings, monkeypatch):
    bench = Bench(*tiny, settings)
    engine, read = bench.models.vision[0].engine, DecoderPool.read
    generate = engine.generate

    async def noting(request):
        assert len(request.prompt.ids) + request.max_tokens <= 2048
        bench.requests.append(request)
        bench._at_once += 1
        bench.most_at_once = max(bench.most_at_once, bench._at_once)
        try:
            return await generate(request)
        finally:
            bench._at_once -= 1

    def reading(self, attempt, what, **options):
        bench.readings.append(what)
        return read(self, attempt, what, **options)

    monkeypatch.setattr(engine, "generate", noting)
    monkeypatch.setattr(DecoderPool, "read", reading)
    return bench
