"""Scores of frames, with tiny random models on both routes."""

from types import SimpleNamespace

import numpy as np
import pytest

from reelmill.worker.models.protocol import Frame, PruningOptions
from reelmill.worker.pipelines.ask.relevance import Relevance
from tests import random_families, random_models
from tests.in_process import loaded

CHECKPOINTS = {
    "embeds": random_models.smolvlm,
    "native": lambda folder: random_families.qwen_vl(folder, 3),
}


@pytest.mark.parametrize("route", CHECKPOINTS)
def test_blank_frames_score_as_a_videos_would_and_are_encoded_once(route, tmp_path):
    checkpoint = CHECKPOINTS[route](tmp_path / "model")
    with loaded(checkpoint, "vision", "transformers-cpu", tmp_path) as vision:
        model = vision.model
        requester = SimpleNamespace(model=model, score=lambda *ids: model.engine.score(*ids, ""))
        relevance = Relevance.to_question(requester, "When does it start to rain?")
        grey = np.full((1, model.side, model.side, 3), 128, np.uint8)
        encoded = vision.run(model.encode(grey, PruningOptions(0, "embeddings")))
        blanks = vision.run(model.blank_frames())
        own, *scores = vision.run(*map(relevance.of, [Frame(0, encoded.embeds), *blanks]))

        assert scores[0] == pytest.approx(own, abs=0.01) and scores[0] != scores[1]
        model.encode = None
        assert vision.run(relevance.of_blank_frames()) == pytest.approx(max(scores), abs=0.01)
