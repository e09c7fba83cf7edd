"""/v1/models: the models that a job may name, in the shape of OpenAI's model list."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

import msgspec
from litestar import Response, get

from reelmill.api.openapi import Contract, either
from reelmill.api.request import Call
from reelmill.tasks.ledger.fleet import Fleet, Worker
from reelmill.tasks.settings import Settings, public_model_name

PATH = "/v1/models"


class ModelInfo(msgspec.Struct, kw_only=True):
    id: str
    object: Literal["model"] = "model"
    created: int  # Unix seconds at which the oldest live worker with this model started
    owned_by: str = "reelmill"
    task: str


class ModelList(msgspec.Struct, kw_only=True):
    object: Literal["list"] = "list"
    data: list[ModelInfo]


@get(PATH, contract=Contract(either(ModelList)))
async def list_models(request: Call) -> Response:
    """The models of the live workers, each with its task."""
    workers = await request.run(request.app_state.fleet.workers)
    return request.answer(ModelList(data=_distinct_models(workers)))


def is_speech_model(name: str, settings: Settings, fleet: Fleet) -> bool:
    """Whether REELMILL_SPEECH_MODEL or a live worker lists `name`. May block on Redis."""
    configured = [entry.strip() for entry in (settings.speech_model or "").split(",")]
    live = (_models_by_task(worker).get("transcribe", []) for worker in fleet.workers())
    return _lists(configured, name) or any(_lists(models, name) for models in live)


def _lists(models: Iterable[str], name: str) -> bool:
    return any(name in (model, public_model_name(model)) for model in models if model)


def _distinct_models(workers: list[Worker]) -> list[ModelInfo]:
    found: dict[tuple[str, str], ModelInfo] = {}
    for worker in sorted(workers, key=lambda worker: worker.started_at):
        started = int(worker.started_at.timestamp())
        for task, names in _models_by_task(worker).items():
            for name in map(public_model_name, names):
                found.setdefault((task, name), ModelInfo(id=name, created=started, task=task))
    return list(found.values())


def _models_by_task(worker: Worker) -> dict[str, list[str]]:
    """A worker of an earlier release reports only its one model for each task."""
    if worker.model_choices:
        return worker.model_choices
    defaults = {"transcribe": worker.models.speech, "ask": worker.models.vision}
    return {task: [name] for task, name in defaults.items() if name and task in worker.tasks}
