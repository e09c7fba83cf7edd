import os

import hypothesis
import pytest

from reelmill.tasks.ledger.records import new_id
from reelmill.tasks.settings import Settings
from tests.loopback import LOOPBACK_ONLY
from tests.needs import has_cuda
from tests.servers import Moto, Redis

for name in [name for name in os.environ if name.startswith(("REELMILL_", "AWS_"))]:
    if not name.startswith("REELMILL_TEST_"):
        del os.environ[name]
os.environ.update(LOOPBACK_ONLY)
if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):  # threads that share a core spin in vain
    os.environ["OMP_NUM_THREADS"] = str(max(os.cpu_count() // int(workers), 1))
if not has_cuda():
    os.environ["TRITON_INTERPRET"] = "1"
    os.environ.setdefault("VLLM_CPU_OMP_THREADS_BIND", "nobind")  # or it leaves a core idle

hypothesis.settings.register_profile(
    "reelmill", deadline=None, suppress_health_check=list(hypothesis.HealthCheck)
)
hypothesis.settings.load_profile("reelmill")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_cuda():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def settings(redis_server, tmp_path):
    """A namespace and a home of this test's own, on the shared Redis."""
    return Settings(home=str(tmp_path / "home"), redis_url=redis_server.url, namespace=new_id())


@pytest.fixture(scope="session")
def s3_server():
    """Moto, which serves SQS too. This process and its children use it from here on."""
    with Moto() as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", server.url)
        patch.setattr("reelmill.tasks.storage.s3._client", None)
        yield server


@pytest.fixture
def bucket(s3_server):
    from reelmill.tasks.storage.s3 import s3_client

    name = f"bucket-{new_id()}"
    s3_client().create_bucket(Bucket=name)
    return name


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """For Triton kernels, which one process either interprets on the CPU or compiles."""
    pytest.importorskip("triton")
    if request.param == "cpu" and has_cuda():
        pytest.skip("the kernels run compiled on this machine")
    import torch

    return torch.device(request.param)
