import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from reelmill.kernels.penalties import BAN, Penalties, penalise

VOCABULARY, LENGTH, SLOTS = 50, 700, 4

tokens = st.integers(0, 5) | st.integers(0, VOCABULARY - 1)
penalty_sets = st.just(Penalties()) | st.builds(
    Penalties,
    repetition=st.sampled_from([1, 0.5, 1.3]),
    frequency=st.sampled_from([0, -0.5, 0.7]),
    presence=st.sampled_from([0, 1.5]),
    window=st.sampled_from([0, 1, 3, 10, 300]),
    ngram=st.integers(0, 4),
)
outputs = st.builds(
    lambda run, times: run * times, st.lists(tokens, max_size=20), st.sampled_from([1, 2, 30])
)
requests = st.tuples(
    penalty_sets, st.lists(tokens, max_size=20), outputs, st.lists(tokens, max_size=3)
)


def test_the_reference_gives_values_worked_out_by_hand():
    logits = torch.tensor([2.0, -2.0, 4.0, -4.0, 1.0])
    penalise(logits, Penalties(2, 0.5, 0.25), prompt=[0, 1, 1], output=[2, 2, 3])
    assert logits.tolist() == [1, -4, 2 - 1.25, -8 - 0.75, 1]


def test_the_window_forgets_old_output_but_not_the_prompt():
    logits = penalise(torch.ones(4), Penalties(2, window=1), prompt=[0], output=[1, 2])
    assert logits.tolist() == [0.5, 1, 0.5, 1]


def test_the_token_that_would_repeat_an_ngram_is_banned():
    logits = penalise(torch.zeros(5), Penalties(ngram=3), [], [1, 2, 3, 0, 2, 4, 1, 2])
    assert logits.tolist() == [0, 0, 0, -BAN, 0]


def run_kernel(table, batch, logits):
    """`batch` maps a slot to its penalties, prompt, output and drafts."""
    from reelmill.kernels.penalties.kernel import History, Rows

    def ints(values):
        return torch.tensor(values, dtype=torch.int32, device=logits.device)

    history = History(ints([[7] * LENGTH] * SLOTS), ints([0] * SLOTS), ints([0] * SLOTS))
    rows, expected = [], []
    for slot, (penalties, prompt, output, drafts) in batch.items():
        table.assign(slot, penalties, prompt)
        laid_out = [*prompt, 0, 0, *output]  # vLLM writes token 0 at media positions
        history.tokens[slot, : len(laid_out)] = ints(laid_out)
        history.prompt_lengths[slot] = len(prompt) + 2
        history.total_lengths[slot] = len(laid_out)
        for before, fed in enumerate([laid_out[-1], *drafts]):
            row = logits[len(rows)].clone()
            expected.append(penalise(row, penalties, prompt, output + drafts[:before]))
            rows.append((slot, before, fed))
    layout = Rows(*map(ints, zip(*rows, strict=True)))
    return table.apply(logits[: len(rows)], history, layout), torch.stack(expected)


@pytest.fixture(scope="module")
def table(device):
    """One table for all examples, so that every slot is reused."""
    from reelmill.kernels.penalties.kernel import PenaltyTable

    return PenaltyTable(SLOTS, VOCABULARY, LENGTH, device)


@given(
    batch=st.dictionaries(st.integers(0, SLOTS - 1), requests, min_size=1), seed=st.integers(0, 99)
)
@settings(max_examples=60)
def test_the_kernel_matches_the_reference(device, table, batch, seed):
    logits = torch.randn(4 * SLOTS, VOCABULARY + 3, generator=torch.Generator().manual_seed(seed))
    logits[:, 3] = -math.inf
    got, expected = run_kernel(table, batch, logits.to(device)[:, :VOCABULARY])
    torch.testing.assert_close(got, expected)


def test_a_grammar_that_allows_only_banned_tokens_keeps_its_best(device, table):
    logits = torch.full((1, VOCABULARY), -math.inf, device=device)
    logits[0, 4], logits[0, 9] = 1.0, 2.0
    got, _ = run_kernel(table, {0: (Penalties(ngram=1), [], [4, 9], [])}, logits)
    assert got.isfinite().nonzero()[:, 1].tolist() == [4, 9]
    assert got.argmax().item() == 9
    assert got.softmax(-1).sum().item() == pytest.approx(1)


def test_a_prompt_token_outside_the_vocabulary_is_refused(table):
    with pytest.raises(ValueError, match="outside the vocabulary"):
        table.assign(0, Penalties(repetition=2), [VOCABULARY])


@given(
    penalties=penalty_sets,
    prompt=st.lists(tokens, max_size=5),
    steps=st.lists(st.tuples(outputs, st.lists(tokens, max_size=3)), min_size=2, max_size=6),
)
@settings(max_examples=25)
def test_counts_follow_a_growing_output_and_ignore_rejected_drafts(
    device, table, penalties, prompt, steps
):
    from reelmill.kernels.penalties.kernel import History, Rows

    def ints(values):
        return torch.tensor(values, dtype=torch.int32, device=device)

    table.assign(0, penalties, prompt)
    output = []
    for committed, drafts in steps:
        output += committed[:100]
        history = History(ints([[0, *output]]), ints([1]), ints([1 + len(output)]))
        count = len(drafts) + 1
        rows = Rows(ints([0] * count), ints(range(count)), ints([0, *drafts]))
        logits = torch.randn(count, VOCABULARY, generator=torch.Generator().manual_seed(count))
        expected = [
            penalise(row.clone(), penalties, prompt, output + drafts[:before])
            for before, row in enumerate(logits)
        ]
        got = table.apply(logits.to(device), history, rows)
        torch.testing.assert_close(got.cpu(), torch.stack(expected))
