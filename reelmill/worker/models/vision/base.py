"""The base class of all vision models' adapters."""

from __future__ import annotations

from collections.abc import Sequence

from reelmill.worker.models.adapter import Adapter


class VisionAdapter(Adapter):
    """The text methods of `VisionModel`, which documents them."""

    role = "vision"

    def count_tokens(self, texts: Sequence[str]) -> list[int]:
        return self.vocabulary.count_tokens(texts)

    def word_ids(self, text: str) -> list[int]:
        ids = dict.fromkeys(self.vocabulary.encode(f" {text}"))
        return [id for id in ids if len(word := self.text_of([id])) > 3 or word.isdigit()]

    def text_of(self, ids: list[int]) -> str:
        return self.vocabulary.decode(ids).strip()

    def frame_times_sentence(self, times: Sequence[float]) -> str:
        """For a model whose prompt has no time labels. Empty if frame n is at second n."""
        if all(abs(time - number) < 0.25 for number, time in enumerate(times)):
            return ""
        return f"The frames are from {', '.join(f'{time:.1f}' for time in times)} seconds.\n"
