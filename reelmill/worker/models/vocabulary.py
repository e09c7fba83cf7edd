"""Text to tokens, such that text from outside can never become a control token."""

from __future__ import annotations

import functools
import itertools
import json
import re
from collections.abc import Iterable, Sequence

import torch
from tokenizers import Tokenizer

from reelmill.worker.engines.protocol import Prompt
from reelmill.worker.models.checkpoint import Checkpoint, ModelError

Piece = str | int | torch.Tensor  # plain text, a control token, or rows from an encoder
SHORT = 256  # characters; such texts are mostly labels and instructions that come again


class Vocabulary:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._name = checkpoint.name
        self.tokenizer = checkpoint.tokenizer()
        if not hasattr(self.tokenizer, "backend_tokenizer"):
            raise ModelError(f"{checkpoint.name} has no tokenizer.json")
        self.end: int | None = self.tokenizer.eos_token_id
        self._whole: Tokenizer = self.tokenizer.backend_tokenizer
        bare: dict[str, object] = {"added_tokens": [], "truncation": None, "padding": None}
        self._plain = Tokenizer.from_str(json.dumps(json.loads(self._whole.to_str()) | bare))
        self._remembered = functools.lru_cache(8192)(self._ids)

    def control(self, token: str) -> int:
        if (found := self._whole.token_to_id(token)) is None:
            raise ModelError(f"the tokenizer of {self._name} lacks {token}")
        return int(found)

    def with_controls(self, trusted: str) -> list[Piece]:
        """For the model's own wording only, never for text from outside."""
        ids = {token.content: id for id, token in self._whole.get_added_tokens_decoder().items()}
        controls = "|".join(map(re.escape, sorted(ids, key=len, reverse=True)))
        return [ids.get(part, part) for part in re.split(f"({controls})", trusted) if part]

    def encode(self, text: str) -> list[int]:
        return list(self._remembered(text) if len(text) <= SHORT else self._ids(text))

    def _ids(self, text: str) -> tuple[int, ...]:
        return tuple(self._plain.encode(text, add_special_tokens=False).ids)

    def count(self, texts: Sequence[str]) -> list[int]:
        return list(map(len, self._plain.encode_batch_fast(texts, add_special_tokens=False)))

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._whole.decode(ids, skip_special_tokens=True))

    def lay_out(self, pieces: Iterable[Piece], placeholder: int) -> Prompt:
        """Neighbouring texts are tokenised as one, as they would be in a whole template."""
        ids: list[int] = []
        is_text: list[bool] = []
        media: list[torch.Tensor] = []
        for plain, group in itertools.groupby(pieces, lambda piece: isinstance(piece, str)):
            for piece in self.encode("".join(map(str, group))) if plain else group:
                if isinstance(piece, torch.Tensor):
                    media.append(piece)
                    ids += [placeholder] * len(piece)
                    is_text += [False] * len(piece)
                else:
                    ids.append(int(piece))
                    is_text.append(True)
        if not media:
            return Prompt(ids)
        return Prompt(ids, is_text, media[0] if len(media) == 1 else torch.cat(media))
