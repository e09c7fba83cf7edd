"""Ranks documents by the terms that they share with a query. Import bm25s only through here."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np


def _import_without_jax(name: str) -> Any:
    """bm25s starts JAX if that is installed, and JAX takes three quarters of the GPU's memory."""
    if "jax" in sys.modules:
        return importlib.import_module(name)
    sys.modules["jax"] = None  # type: ignore[assignment]  # makes its import fail
    try:
        return importlib.import_module(name)
    finally:
        del sys.modules["jax"]


_bm25s = _import_without_jax("bm25s")
stopwords = _bm25s.stopwords


class Bm25:
    def __init__(self, documents: list[list[str]]) -> None:
        self._vocabulary = {term for document in documents for term in document}
        self._index = _bm25s.BM25()
        if self._vocabulary:
            self._index.index(documents, show_progress=False)

    def best(self, query: Iterable[str], count: int) -> list[tuple[int, float]]:
        """The index and score of documents that share a term with the query, best first."""
        if not (terms := sorted(self._vocabulary.intersection(query))):
            return []
        scores = self._index.get_scores(terms)
        best = np.argsort(-scores, kind="stable")[:count].tolist()
        return [(number, float(scores[number])) for number in best if scores[number] > 0]
