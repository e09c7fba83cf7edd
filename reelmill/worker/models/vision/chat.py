"""A user's turn as a checkpoint's own chat template words it."""

from __future__ import annotations

from typing import Any

import jinja2

from reelmill.worker.models.checkpoint import Checkpoint, ModelError
from reelmill.worker.models.vocabulary import Piece, Vocabulary

_TEXT = "REELMILLTEXT"


def turn_around(
    checkpoint: Checkpoint, vocabulary: Vocabulary, video: bool, placeholder: str | None
) -> tuple[list[Piece], list[Piece]]:
    """What goes before and after the user's text, up to where the answer starts.

    The text itself never meets the template, so it cannot turn into control tokens.
    """
    template = checkpoint.json("chat_template.json").get("chat_template")
    parts = [{"type": "video"}] * video + [{"type": "text", "text": _TEXT}]
    contents: list[Any] = [parts]
    if not video:
        contents.append(_TEXT)
    elif placeholder:
        contents.append(f"{placeholder}\n{_TEXT}")
    for content in contents:
        try:
            turn = vocabulary.tokenizer.apply_chat_template(
                [{"role": "user", "content": content}],
                chat_template=template,
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=False,
            )
        except (ValueError, TypeError, jinja2.TemplateError):
            continue
        if turn.count(_TEXT) == 1 and "'type'" not in turn:
            before, after = turn.split(_TEXT)
            if not (video and placeholder):
                return vocabulary.with_controls(before), vocabulary.with_controls(after)
            if placeholder in before:  # vLLM looks for its tokens, so they must stand apart
                head, _, tail = map(vocabulary.with_controls, before.partition(placeholder))
                ids = vocabulary.tokenizer.encode(placeholder, add_special_tokens=False)
                return [*head, *ids, *tail], vocabulary.with_controls(after)
    raise ModelError(f"{checkpoint.name} has no chat template that takes a video and a text")
