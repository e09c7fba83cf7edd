"""The models that a worker holds, by the names that jobs use for them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from reelmill.tasks.errors import JobError
from reelmill.tasks.result import Models
from reelmill.tasks.settings import public_model_name
from reelmill.tasks.spec import JobSpec
from reelmill.worker.hardware import Hardware
from reelmill.worker.models.protocol import (
    Aligner,
    LanguageModel,
    Model,
    SpeakerModel,
    SpeechModel,
    VisionModel,
)
from reelmill.worker.models.routing import AUTO, TRANSLATION_REMEDY, AutoSpeech, LazyModel, Route

M = TypeVar("M", bound=Model | AutoSpeech | LazyModel[VisionModel])


@dataclass(frozen=True)
class LoadedModels:
    """The first model of each list is the default."""

    hardware: Hardware
    speech: Sequence[SpeechModel | AutoSpeech]
    vision: Sequence[VisionModel] = ()
    speakers: LazyModel[SpeakerModel] | None = None
    aligner: LazyModel[Aligner] | None = None
    text: Sequence[LanguageModel] = ()
    vision_on_demand: LazyModel[VisionModel] | None = None  # in place of `vision`

    async def speech_route(self, spec: JobSpec) -> Route:
        """A question's `model` names the model that answers, so its speech goes to the default."""
        name = spec.model if spec.resolved_task == "transcribe" else None
        if spec.translate and name in (None, AUTO):
            return Route.to(self._translator(), spec)
        model = _named(name, self.speech)
        return await model.route(spec) if isinstance(model, AutoSpeech) else Route.to(model, spec)

    async def speaker_model(self, spec: JobSpec) -> SpeakerModel | None:
        """None unless the job asks for speakers. The first that does waits for it to load."""
        if spec.speakers is None:
            return None
        if self.speakers is None:
            raise JobError("unsupported_option", "The worker has no speaker model.")
        return await self.speakers.get()

    async def aligner_for(self, model: SpeechModel) -> Aligner | None:
        """A model without a language model times its own words. The first job loads the aligner."""
        return await self.aligner.get() if self.aligner and model.has_language_model else None

    def check_question_model(self, spec: JobSpec) -> None:
        """Raises `unsupported_option` if the job names a model that this worker lacks."""
        _named(spec.model, self._question_models)

    def text_model(self, spec: JobSpec) -> LanguageModel | None:
        """For requests without a picture. None without one, or if the job names a vision model."""
        if spec.model is None:
            return next(iter(self.text), None)
        named = _named(spec.model, self._question_models)
        return next((model for model in self.text if model is named), None)

    async def vision_model(self, spec: JobSpec) -> VisionModel:
        if self.vision:
            return _named(spec.model, self.vision)
        if self.vision_on_demand:
            return await self.vision_on_demand.get()
        message = (
            "The file has a picture, and the worker has no vision model (REELMILL_VISION_MODEL). "
            f"If it has speech, set `model` to {public_model_name(self.text[0].name)} to ask "
            "about that alone."
        )
        raise JobError("unsupported_option", message)

    @property
    def defaults(self) -> Models:
        vision = self.vision[0] if self.vision else self.vision_on_demand
        text = self.text[0].name if self.text else None
        return Models(self.speech[0].name, vision.name if vision else None, text)

    @property
    def choices(self) -> dict[str, list[str]]:
        """For each task, the names that a job's `model` may have."""
        return {
            "transcribe": [model.name for model in self.speech],
            "ask": [model.name for model in self._question_models],
        }

    @property
    def _question_models(self) -> list[LanguageModel | LazyModel[VisionModel]]:
        return [*self.vision, *filter(None, [self.vision_on_demand]), *self.text]

    @property
    def dead(self) -> bool:
        return any(model.dead for model in self._all())

    async def close(self) -> None:
        for model in self._all():
            await model.close()

    def _translator(self) -> SpeechModel:
        """The first listed model that translates."""
        listed = [model for model in self.speech if not isinstance(model, AutoSpeech)]
        if found := next((model for model in listed if model.translates), None):
            return found
        names = ", ".join(public_model_name(model.name) for model in listed)
        message = f"The worker has no model that was trained to translate, only {names}."
        raise JobError("unsupported_option", f"{message} {TRANSLATION_REMEDY}")

    def _all(self) -> list[Model]:
        models: list[Model] = [*self.vision, *self.text]
        for each in self.speech:
            models += each.models if isinstance(each, AutoSpeech) else [each]
        lazy_models = (self.speakers, self.aligner, self.vision_on_demand)
        models += [lazy.loaded for lazy in lazy_models if lazy and lazy.loaded]
        return list(dict.fromkeys(models))


def _named(name: str | None, models: Sequence[M]) -> M:
    if name is None:
        return models[0]
    exact = [model for model in models if model.name == name]
    by_folder_name = [model for model in models if public_model_name(model.name) == name]
    if found := exact or by_folder_name:
        return found[0]
    choices = ", ".join(public_model_name(model.name) for model in models)
    message = f"The worker has no model {name!r} for this task. It has: {choices}."
    raise JobError("unsupported_option", message)
