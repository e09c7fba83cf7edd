from tests.api.conftest import api, start, worker  # noqa: F401
