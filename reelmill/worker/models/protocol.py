"""The interfaces through which the pipelines use speech, text and vision models."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from reelmill.tasks.spec import JobSpec, Sampling
from reelmill.worker.engines.protocol import Engine, Prompt
from reelmill.worker.media.messages import Samples

if TYPE_CHECKING:
    import numpy as np
    import torch

Timing = Callable[[str], AbstractContextManager[None]]


@dataclass(frozen=True)
class DecodeOptions:
    """How to transcribe a window."""

    language: str | None  # as the model names it; None to detect it
    hints: tuple[str, ...]
    instruction: str | None
    sampling: Sampling
    keep_raw: bool
    timing: Timing  # adds a block's time to a stage of the job
    keep_embeds: bool = False
    translate: bool = False  # into English
    keep_words: bool = False

    @property
    def sways_language(self) -> bool:
        """Whether a model that names the language as it transcribes could be misled."""
        return bool(self.sampling.temperature or self.hints or self.instruction or self.translate)


def primary_language(tag: str) -> str:
    """`de` for `de-AT` or `de_AT`."""
    return tag.lower().replace("_", "-").partition("-")[0]


def given_language(spec: JobSpec) -> str | None:
    """The job's language without its region, or None if it is to be detected."""
    if spec.language is None or spec.language.lower() == "auto":
        return None
    return primary_language(spec.language)


def max_output_tokens(sampling: Sampling, seconds: float, tokens_a_second: int = 16) -> int:
    """The output token limit: enough for any language, yet low enough to end a loop early."""
    return sampling.max_tokens or 32 + int(tokens_a_second * seconds)


def confidence_of(logprobs: Sequence[float]) -> float | None:
    """The geometric mean of the tokens' probabilities."""
    return round(math.exp(sum(logprobs) / len(logprobs)), 4) if logprobs else None


class Phrase(NamedTuple):
    start: float  # seconds from the start of the window
    end: float
    text: str
    logprobs: Sequence[float] = ()  # of its text tokens
    token_texts: Sequence[str] = ()  # the same tokens' shares of `text`; a timed word needs none

    @property
    def confidence(self) -> float | None:
        return confidence_of(self.logprobs)


@dataclass(frozen=True)
class Hypothesis:
    """A model's output for one window."""

    phrases: list[Phrase]
    language: str | None
    cut_off: bool  # by the token limit
    tokens: int
    raw: Any = None
    embeds: torch.Tensor | None = None
    timed_words: bool = False  # each phrase is one word, with exact times
    language_probability: float | None = None  # if the model named the language itself

    @property
    def text(self) -> str:
        return "".join(phrase.text for phrase in self.phrases).strip()


class Model(Protocol):
    name: str
    revision: str  # changes whenever the model's output could

    @property
    def dead(self) -> bool:
        """Whether its engine has died, so that the worker must stop."""

    async def close(self) -> None: ...


class Identifier(Model, Protocol):
    async def identify(self, samples: Samples) -> tuple[str, float]:
        """The likeliest language's code, and its probability."""


class SpeechModel(Model, Protocol):
    """Windows of sound in, timed text out. It may or may not use an engine."""

    has_language_model: bool  # so it can loop, or echo its hints
    artifacts: frozenset[str]  # that a transcript can have
    worth_checkpoints: bool  # a window takes longer to redo than to store
    translates: bool  # it was trained to translate into English
    identifier: Identifier | None  # itself, if it writes the language that it is told
    least_confidence: float  # below it, a segment is seldom right

    def check(self, spec: JobSpec) -> str | None:
        """The job's language as this model names it. Raises `unsupported_option`."""

    async def transcribe(self, samples: Samples, options: DecodeOptions) -> Hypothesis: ...


class Aligner(Model, Protocol):
    async def align(
        self, samples: Samples, text: str, words: Sequence[str], language: str | None
    ) -> np.ndarray:
        """`[words, 2]`: the start and end in seconds of each word, which together spell `text`."""


class SpeakerModel(Model, Protocol):
    worth_checkpoints: bool  # a window takes longer to redo than to store

    async def embed(self, samples: Samples, clips: np.ndarray) -> np.ndarray:
        """A row of length 1 for each clip, which is a first step and an end in `samples`."""


class PruningOptions(NamedTuple):
    rate: float | Literal["auto"]
    by: Literal["embeddings", "pixels"]


class EncodedFrames(NamedTuple):
    """A span of frames after pruning. Its first frame is whole.

    On the native route the engine encodes and prunes later, so a frame is one cell of raw pixels.
    """

    embeds: torch.Tensor  # [kept, width], on the CPU
    mask: torch.Tensor  # [frames, cells]
    encoded: int  # tokens that went through the encoder


class Frame(NamedTuple):
    time: float
    embeds: torch.Tensor  # the tokens that this frame kept


class Token(NamedTuple):
    id: int
    start: int  # characters into its text
    end: int


class LanguageModel(Model, Protocol):
    """It answers questions. A text model gets no frames."""

    engine: Engine
    context_length: int  # tokens of prompt and output together

    def prompt(self, frames: Sequence[Frame], seconds: float | None, text: str) -> Prompt:
        """The frames of a video this long, or of a still image if None, and then plain text."""

    def count_tokens(self, texts: Sequence[str]) -> list[int]: ...

    def tokens_of(self, text: str) -> list[Token]: ...

    def text_of(self, ids: list[int]) -> str: ...


class VisionModel(LanguageModel, Protocol):
    gives_embeds: bool  # False on the native route
    side: int  # of a frame, in pixels
    cells: int  # tokens of a whole frame

    def pruning(self, spec: JobSpec) -> PruningOptions:
        """What the job asks for, or else the model's best. Raises `unsupported_option`."""

    def kept_tokens(self, mask: torch.Tensor) -> int: ...

    async def encode(
        self, frames: np.ndarray, pruning: PruningOptions, holds: Sequence[int] = ()
    ) -> EncodedFrames:
        """Under `auto`, `holds` is for how many samples each frame was shown."""

    async def blank_frames(self) -> Sequence[Frame]:
        """Frames that show nothing: plain grey, and noise. They are encoded once."""

    def frame_tokens(self, frame: Frame) -> int:
        """What the frame adds to a prompt, with its time label."""
