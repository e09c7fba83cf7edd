import contextlib

import pytest
from msgspec.structs import replace

from tests.api.rig import StandIn, serving


@pytest.fixture(params=["redis", "http"])
def way(request, settings):
    """Gives the arguments of a client, for each way to Reelmill. Takes changes to the settings."""
    with contextlib.ExitStack() as stack:

        def way(**changes):
            changed = replace(settings, **changes)
            if request.param == "redis":
                return {"settings": changed}
            url = stack.enter_context(serving(changed, api_tokens="ann:token-a"))
            return {"url": url, "token": "token-a"}

        yield way


@pytest.fixture
def worker(settings):
    return StandIn(settings)
