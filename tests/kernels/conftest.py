import pytest
import torch


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Triton is either interpreted or compiled in one process; tests/conftest.py picks which."""
    pytest.importorskip("triton")
    if request.param == "cpu" and torch.cuda.is_available():
        pytest.skip("the kernels run compiled on this machine")
    return torch.device(request.param)
