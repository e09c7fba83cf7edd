import contextlib

import numpy as np
import pytest

from reelmill.tasks.ledger.records import new_id
from reelmill.tasks.settings import Settings
from tests import recordings
from tests.worker.runtime.cluster import Cluster


@pytest.fixture
def make_cluster(settings):
    with contextlib.ExitStack() as stack:
        yield lambda **changes: stack.enter_context(Cluster(settings, **changes))


@pytest.fixture
def cluster(make_cluster):
    return make_cluster()


@pytest.fixture(scope="module")
def module_settings(redis_server, tmp_path_factory):
    """For a worker that the tests of one file share."""
    home = str(tmp_path_factory.mktemp("home"))
    return Settings(home=home, redis_url=redis_server.url, namespace=new_id())


def _talk(folders, seconds):
    samples = np.resize(recordings.speech(), seconds * recordings.RATE)
    return recordings.write_sound(folders.mktemp("talk") / "talk.wav", samples)


@pytest.fixture(scope="session")
def short_talk(tmp_path_factory):
    return _talk(tmp_path_factory, 8)


@pytest.fixture(scope="session")
def talk(tmp_path_factory):
    """Four windows or five."""
    return _talk(tmp_path_factory, 110)


@pytest.fixture(scope="session")
def long_talk(tmp_path_factory):
    """More windows than one job may have in flight: while it is blocked, its decoder stays open."""
    return _talk(tmp_path_factory, 600)
