import contextlib

import httpx
import pytest
from msgspec.structs import replace

from tests.api.harness import StubWorker, running_api


@pytest.fixture
def start(settings):
    """Starts an API and gives an HTTP client for it. Takes changes to either kind of settings."""
    with contextlib.ExitStack() as stack:

        def start(**changes):
            api = {name: changes.pop(name) for name in list(changes) if name.startswith("api_")}
            url = stack.enter_context(running_api(replace(settings, **changes), **api))
            client = httpx.Client(base_url=url, trust_env=False, timeout=30)
            return stack.enter_context(client)

        yield start


@pytest.fixture
def api(start):
    return start()


@pytest.fixture
def worker(settings):
    return StubWorker(settings)
