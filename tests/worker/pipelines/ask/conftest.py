"""The real pipeline in this process, with tiny random models and a window of 2,048 tokens."""

import asyncio

import pytest
from msgspec.structs import replace

from reelmill.tasks.service import JobService
from reelmill.tasks.spec import parse_spec
from reelmill.worker.media.pool import DecoderPool
from reelmill.worker.models.loading import load_models
from reelmill.worker.pipelines.ask.prompts import DESCRIBE_FRAME
from reelmill.worker.pipelines.attempt import Attempt
from reelmill.worker.pipelines.pipeline import Pipeline
from tests import random_models


@pytest.fixture(scope="session")
def tiny_models(tmp_path_factory):
    from reelmill.tasks.settings import Settings

    home = tmp_path_factory.mktemp("tiny")
    settings = Settings(
        home=str(home),
        engine="transformers",
        speech_model=str(random_models.glm_asr(home / "glm")),
        vision_model=str(random_models.smolvlm(home / "smolvlm", context_length=2048)),
    )
    with asyncio.Runner() as runner:
        models = runner.run(load_models(settings, {"ask"}))
        yield runner, models
        runner.run(models.close())


class Asker:
    """Runs each job on a pipeline of its own, as another worker would, and records its work."""

    def __init__(self, runner, models, settings):
        self.runner = runner
        self.models = models
        self.settings = settings
        self.service = JobService.open(settings)
        self.requests = []  # to the engine, by the last job, without those that describe a moment
        self.completions = []  # of the same, as they ended
        self.decodes = []  # the kinds of request to decoder processes, by the last job
        self.in_flight = 0  # requests to the engine
        self.peak_in_flight = 0

    def ask(self, path, tenant="a", settings=None, **options):
        self.requests.clear()
        self.completions.clear()
        self.decodes.clear()
        service = self.service.for_tenant(tenant)
        spec = parse_spec({"input": path, "prompt": "What is there?", "max_tokens": 8} | options)
        record = service.ledger.claim(service.submit(spec, service.stage(str(path))), "worker")
        return self.runner.run(self._run(record, replace(self.settings, **settings or {})))

    async def _run(self, record, settings):
        self.pipeline = Pipeline(settings, self.service.store, self.models, settings.home_folder)
        try:
            return await self.pipeline.run(Attempt(record, self.service.store))
        finally:
            await self.pipeline._decoders.close()

    def prompt_texts(self):
        return [self.models.vision[0].text_of(request.prompt.text_ids) for request in self.requests]


@pytest.fixture
def asker(tiny_models, settings, monkeypatch):
    asker = Asker(*tiny_models, settings)
    engine = asker.models.vision[0].engine
    read = DecoderPool._read
    generate = engine.generate

    async def recording_generate(request):
        assert len(request.prompt.ids) + request.max_tokens <= 2048
        if DESCRIBE_FRAME in asker.models.vision[0].text_of(request.prompt.text_ids):
            return await generate(request)
        asker.requests.append(request)
        asker.in_flight += 1
        asker.peak_in_flight = max(asker.peak_in_flight, asker.in_flight)
        try:
            asker.completions.append(completion := await generate(request))
            return completion
        finally:
            asker.in_flight -= 1

    def recording_read(self, attempt, what, **options):
        asker.decodes.append(what)
        return read(self, attempt, what, **options)

    monkeypatch.setattr(engine, "generate", recording_generate)
    monkeypatch.setattr(DecoderPool, "_read", recording_read)
    return asker
