import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from reelmill.kernels.rotary import reference


@given(
    batch=st.integers(1, 3),
    positions=st.integers(1, 6),
    shape=st.sampled_from([(40, 64, 16), (3, 10, 5)]),
    dtype=st.sampled_from([torch.float32, torch.float16]),
)
@settings(max_examples=10)
def test_the_kernel_matches_the_reference(device, batch, positions, shape, dtype):
    from reelmill.kernels.rotary import kernel

    count, width, pairs = shape
    got = torch.randn(batch, positions, count + 2, width, device=device, dtype=dtype)
    expected = got.clone()
    angles = torch.randn(positions, pairs, device=device)
    kernel.rotate(got[:, :, :count], angles.cos(), angles.sin())
    reference.rotate(expected[:, :, :count], angles.cos(), angles.sin())
    torch.testing.assert_close(got, expected)
