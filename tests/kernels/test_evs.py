import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from reelmill.kernels.evs import kept_count, prune, reference


@st.composite
def videos(draw):
    # Few distinct shapes: each one is a compilation on a GPU.
    cells, width = draw(st.sampled_from([(1, 8), (5, 33), (9, 576)]))
    frames = draw(st.integers(1, 20))
    generator = torch.Generator().manual_seed(draw(st.integers(0, 2**31)))
    embeds = torch.randn(frames, cells, width, generator=generator)
    still = torch.rand(frames, cells, generator=generator) < draw(st.sampled_from([0, 0.6, 1]))
    for frame in range(1, frames):
        embeds[frame, still[frame]] = embeds[frame - 1, still[frame]]
    return embeds.to(draw(st.sampled_from([torch.float32, torch.bfloat16])))


rates = st.floats(0, 0.99)


@given(videos(), rates)
@settings(max_examples=60)
def test_the_reference_follows_the_definition(embeds, rate):
    frames, cells, _ = embeds.shape
    exact = embeds.double()
    scores = 1 - torch.cosine_similarity(exact[1:], exact[:-1], dim=-1)
    scores[(exact[1:] == exact[:-1]).all(-1)] = 0
    scores = [math.inf] * cells + scores.flatten().tolist()
    ranked = sorted(range(len(scores)), key=lambda token: (-scores[token], token))
    expected = sorted(ranked[: max(cells, math.floor(frames * cells * (1 - rate)))])

    pruned = prune(embeds, rate)

    assert pruned.mask.flatten().nonzero().flatten().tolist() == expected
    assert torch.equal(pruned.embeds, embeds.flatten(0, 1)[expected])
    assert pruned.tokens_per_frame.tolist() == pruned.mask.sum(1).tolist()


def assert_kernel_matches(embeds, rate):
    from reelmill.kernels.evs import kernel

    keep = kept_count(*embeds.shape[:2], rate)
    scores = kernel.score(embeds.contiguous())[0] / kernel.KEY_SCALE.value
    expected = reference.score(embeds)
    torch.testing.assert_close(scores, expected, atol=2e-6, rtol=0)
    assert torch.equal(scores == 0, expected == 0)
    # Scores a rounding error apart may swap, so the selection is held to the kernel's own.
    mask = reference.select(scores, keep)
    pruned = kernel.prune(embeds, keep)
    assert torch.equal(pruned.mask, mask)
    torch.testing.assert_close(pruned.embeds, embeds[mask], atol=0, rtol=0, equal_nan=True)
    assert torch.equal(pruned.tokens_per_frame, mask.sum(1))


@given(embeds=videos(), rate=rates)
@settings(max_examples=20)
def test_the_kernel_matches_the_reference(device, embeds, rate):
    assert_kernel_matches(embeds.to(device), rate)


def test_the_kernel_carries_ties_across_its_blocks(device, monkeypatch):
    monkeypatch.setattr("reelmill.kernels.evs.kernel.SELECT_BLOCK", 16)
    embeds = torch.randn(1, 5, 33, device=device).repeat(20, 1, 1)
    embeds[17] += 1
    assert_kernel_matches(embeds, 0.4)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_the_kernel_takes_strides_zeros_and_nans(device):
    embeds = torch.randn(5, 12, 66, device=device).transpose(0, 1)
    embeds[3] = 0
    embeds[6, 2, 0] = math.nan
    assert_kernel_matches(embeds[..., :33], 0.5)
    assert_kernel_matches(embeds[..., ::2], 0.5)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(64, 81, 2048), (256, 256, 3584)])
def test_the_kernel_matches_at_full_size(shape):
    embeds = torch.randn(shape, device="cuda", dtype=torch.bfloat16)
    embeds[10:50] = embeds[9]
    assert_kernel_matches(embeds, 0.1)
    assert_kernel_matches(embeds, 0.5)


@pytest.mark.parametrize(
    ("shape", "rate"), [((4, 8), 0.5), ((0, 4, 8), 0.5), ((2, 4, 8), 1), ((2, 4, 8), math.nan)]
)
def test_a_bad_shape_or_rate_is_refused(shape, rate):
    with pytest.raises(ValueError, match="must be"):
        prune(torch.ones(shape), rate)
