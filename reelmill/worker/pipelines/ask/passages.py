"""Finds the passages that best match a question, by Okapi BM25."""

from __future__ import annotations

import collections
import math
import re
from collections.abc import Sequence

SATURATION, LENGTH_WEIGHT = 1.2, 0.75
STEM = 6  # letters; cutting words short is a crude stemmer that works in most languages
_UNSPACED = "\u3040-\u9fff"
# Rare in a narrative, so they would weigh as much as what the question is about.
_QUESTION_WORDS = {"what", "which", "who", "whom", "whose", "when", "where", "why", "how"}
_QUESTION_WORDS |= {"does", "did", "is", "the", "a", "an", "of", "on", "in", "was", "are"}


def terms(text: str) -> list[str]:
    """Words, and pairs of characters for scripts without spaces."""
    text = text.casefold()
    words = re.findall(rf"[^\W{_UNSPACED}]+", text)
    stems = [w if w.isdigit() else w[:STEM].rstrip("s") for w in words if w not in _QUESTION_WORDS]
    return stems + re.findall(rf"(?=([{_UNSPACED}]{{2}}))", text)


def covers(question: str, text: str) -> bool:
    """Whether the text has most of the question's terms, and at least two."""
    wanted = set(terms(question))
    return len(wanted & set(terms(text))) >= max(2, 0.6 * len(wanted))


def ranked(question: str, texts: Sequence[str]) -> list[tuple[int, float]]:
    """The position and score of each text that shares a term with the question, best first."""
    wanted, lengths, matches = set(terms(question)), [], []
    for text in texts:
        found = terms(text)
        lengths.append(len(found))
        matches.append(collections.Counter(term for term in found if term in wanted))
    holders = collections.Counter(term for counts in matches for term in counts)
    rarity = {t: math.log(1 + (len(texts) - n + 0.5) / (n + 0.5)) for t, n in holders.items()}
    typical = sum(lengths) / max(len(lengths), 1)

    def score(position: int) -> float:
        damping = SATURATION * (1 - LENGTH_WEIGHT + LENGTH_WEIGHT * lengths[position] / typical)
        return sum(rarity[t] * n / (n + damping) for t, n in matches[position].items())

    scores = [(position, score(position)) for position, counts in enumerate(matches) if counts]
    return sorted(scores, key=lambda pair: -pair[1])
