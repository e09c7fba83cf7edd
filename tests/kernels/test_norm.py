import pytest
import torch

from reelmill.kernels.norm import reference


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("shape", [(2, 3, 1280), (5, 1152), (1, 7)])
def test_the_kernel_matches_the_reference(device, shape, dtype):
    from reelmill.kernels.norm import kernel

    torch.manual_seed(0)
    hidden, branch = 5 + torch.randn(2, *shape, device=device, dtype=dtype)
    hidden[..., 0] = 900  # trained encoders have a few such channels
    weight, bias = torch.randn(2, shape[-1], device=device, dtype=dtype)
    total = hidden.clone()
    expected = reference.add_and_norm(total, branch, weight, bias, 1e-5)
    got = kernel.add_and_norm(hidden, branch, weight, bias, 1e-5)
    torch.testing.assert_close(
        got, expected, atol=1e-4 if dtype == torch.float32 else 2e-3, rtol=2e-3
    )
    assert torch.equal(hidden, total)
