import contextlib

import pytest
from msgspec.structs import replace

from tests.api.harness import StubWorker, running_api


@pytest.fixture(params=["redis", "http"])
def client_arguments(request, settings):
    """A function from changed settings to a client's arguments, for each transport."""
    with contextlib.ExitStack() as stack:

        def client_arguments(**changes):
            changed = replace(settings, **changes)
            if request.param == "redis":
                return {"settings": changed}
            url = stack.enter_context(running_api(changed, api_tokens="ann:token-a"))
            return {"url": url, "token": "token-a"}

        yield client_arguments


@pytest.fixture
def worker(settings):
    return StubWorker(settings)
