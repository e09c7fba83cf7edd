"""Ranks texts by how well they match a question, with Okapi BM25."""

from __future__ import annotations

import collections
import math
import re
from collections.abc import Sequence

K1 = 1.2  # how soon repeats of a term stop adding to a score
B = 0.75  # how much a long text is penalised
STEM_LETTERS = 6  # truncating words is a crude stemmer that works in most languages
_CJK = "\u3040-\u9fff"  # Japanese and Chinese characters, which are written without spaces
# Question words are rare in a narrative, so they would weigh as much as the question's subject.
_STOP_WORDS = {"what", "which", "who", "whom", "whose", "when", "where", "why", "how"}
_STOP_WORDS |= {"does", "did", "is", "the", "a", "an", "of", "on", "in", "was", "are"}


def rank(question: str, texts: Sequence[str]) -> list[tuple[int, float]]:
    """The index and score of each text that shares a term with the question, best first."""
    question_terms = set(_terms(question))
    lengths = []
    term_counts = []
    for text in texts:
        terms = _terms(text)
        lengths.append(len(terms))
        term_counts.append(collections.Counter(term for term in terms if term in question_terms))
    document_frequency = collections.Counter(term for counts in term_counts for term in counts)
    idf = {
        term: math.log(1 + (len(texts) - frequency + 0.5) / (frequency + 0.5))
        for term, frequency in document_frequency.items()
    }
    mean_length = sum(lengths) / max(len(lengths), 1)

    scores = []
    for index, counts in enumerate(term_counts):
        if counts:
            damping = K1 * (1 - B + B * lengths[index] / mean_length)
            score = sum(idf[term] * count / (count + damping) for term, count in counts.items())
            scores.append((index, score))
    return sorted(scores, key=lambda pair: -pair[1])


def has_most_terms(question: str, text: str) -> bool:
    """Whether the text has 60% of the question's terms, and at least two."""
    question_terms = set(_terms(question))
    return len(question_terms & set(_terms(text))) >= max(2, 0.6 * len(question_terms))


def _terms(text: str) -> list[str]:
    """Stemmed words, and pairs of characters for scripts without spaces."""
    text = text.casefold()
    words = [word for word in re.findall(rf"[^\W{_CJK}]+", text) if word not in _STOP_WORDS]
    stems = [word if word.isdigit() else word[:STEM_LETTERS].rstrip("s") for word in words]
    return stems + re.findall(rf"(?=([{_CJK}]{{2}}))", text)
