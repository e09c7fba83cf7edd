"""Finds the lines or notes that match a question, by their words."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from reelmill.tasks.result import Moment, Segment
from reelmill.worker.pipelines.ask.bm25 import Bm25
from reelmill.worker.pipelines.ask.keywords import Keywords, categories_in

MAX_EXCERPTS = 6
EXCERPT_SCORE_SHARE = 0.6  # of the best score; weaker matches distract the model
MOMENT_SCORE_SHARE = 1 / 3
MIN_QUESTION_SHARE = 0.5  # of its terms, that a moment's passage has
MIN_ANSWER_TERMS = 3  # or else, this many of the answer's
MAX_JOINED_SECONDS = 15.0  # two lines that match only together are one passage up to this length


class SpokenMatch(NamedTuple):
    moment: Moment
    question_share: float  # of its terms


class PassageIndex:
    def __init__(self, question: str, sources: Sequence[Segment]) -> None:
        self._keywords = Keywords(question)
        self._question = self._keywords.terms(question)
        self._categories = set(self._keywords.terms(categories_in(question)))
        self._sources = sources
        self._terms = [self._keywords.terms(source.text) for source in sources]
        self._index = Bm25(self._terms)

    def excerpts(
        self, budget: int, token_counts: Callable[[list[Segment]], list[int]], neighbours: bool
    ) -> list[Segment]:
        """The best matches that fit `budget` tokens. The best is last, next to the question.

        With `neighbours`, a match includes the sources on each side unless it is a whole statement.
        """
        ranking = self._index.best(self._question, MAX_EXCERPTS)
        excerpts: list[Segment] = []
        used: set[int] = set()
        for index, score in ranking:
            if score < EXCERPT_SCORE_SHARE * ranking[0][1] or index in used:
                continue
            margin = int(neighbours and not _is_whole_statement(self._sources[index].text))
            indices = range(max(index - margin, 0), min(index + margin + 1, len(self._sources)))
            excerpt = self._joined([each for each in indices if each not in used])
            if sum(token_counts([excerpt, *excerpts])) <= budget:
                excerpts.insert(0, excerpt)
                used.update(indices)
        return excerpts

    def matches(self, answer: str, count: int) -> list[SpokenMatch]:
        """The passages that hold the question's subject or the answer's words, best first."""
        question = set(self._question)
        answered = set(self._keywords.terms(answer)) - question
        ranking = self._index.best(question | answered, 10 * count)
        found: list[SpokenMatch] = []
        used: set[int] = set()
        for index, score in ranking:
            indices = self._with_neighbour(index, question)
            terms = {term for each in indices for term in self._terms[each]}
            expected = question - (self._categories - terms)
            share = len(terms & expected) / max(len(expected), 1)
            is_match = share >= MIN_QUESTION_SHARE or len(terms & answered) >= MIN_ANSWER_TERMS
            if (
                is_match
                and used.isdisjoint(indices)
                and score >= MOMENT_SCORE_SHARE * ranking[0][1]
            ):
                passage = self._joined(indices)
                found.append(SpokenMatch(Moment(passage.start, passage.end, passage.text), share))
                used.update(indices)
        found.sort(key=lambda match: match.question_share < MIN_QUESTION_SHARE)
        return found[:count]

    def _with_neighbour(self, index: int, question: set[str]) -> list[int]:
        """A sentence may run over two lines."""
        missing = question - set(self._terms[index])
        for other in (index + 1, index - 1):
            if 0 <= other < len(self._sources) and missing.intersection(self._terms[other]):
                pair = sorted([index, other])
                if self._sources[pair[1]].end - self._sources[pair[0]].start <= MAX_JOINED_SECONDS:
                    return pair
        return [index]

    def _joined(self, indices: list[int]) -> Segment:
        parts = [self._sources[index] for index in indices]
        end = max(part.end for part in parts)
        return Segment(parts[0].start, end, " ".join(part.text for part in parts))


def _is_whole_statement(text: str) -> bool:
    """False for a question or a fragment, which make sense only with the lines around them."""
    return len(text.split()) >= 5 and text[0].isupper() and text[-1] in ".!"
