import pytest

from reelmill.worker.models.protocol import Hypothesis, Phrase
from reelmill.worker.pipelines.transcribe.language_model_faults import _REPEATS, is_looping


@pytest.mark.parametrize("period", [1, 2, 5, 9, 10, 11, 150])
def test_the_fast_loop_check_agrees_with_the_regular_expression(period):
    unit = "".join(chr(0x4E00 + n) for n in range(period))
    answers = set()
    for times in (1, 3, 4, 5, 8, 20, 39, 40):
        text = f"Before. {unit * times} After."
        expected = any(len(found[0]) >= 40 for found in _REPEATS.finditer(text))
        assert is_looping(Hypothesis([Phrase(0, 30, text)], None, True, 1), None) == expected
        answers.add(expected)
    assert answers == {False, True}
