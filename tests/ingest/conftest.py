import os

import pytest
from click.testing import CliRunner

from reelmill.cli import main
from reelmill.tasks.ledger.records import new_id
from reelmill.tasks.storage.s3 import s3_client
from tests.ingest.drop_folder import DropFolder
from tests.seaweedfs import SeaweedFS, using


@pytest.fixture(scope="session")
def seaweedfs(tmp_path_factory):
    with SeaweedFS(tmp_path_factory.mktemp("seaweedfs")) as server:
        with using(server):
            s3_client().create_bucket(Bucket="media")
        yield server


@pytest.fixture
def local(settings, tmp_path):
    (tmp_path / "in").mkdir()
    return DropFolder(settings, str(tmp_path))


@pytest.fixture
def on_moto(settings, bucket):
    return DropFolder(settings, f"s3://{bucket}")


@pytest.fixture
def on_seaweedfs(settings, seaweedfs):
    with using(seaweedfs):
        yield DropFolder(settings, f"s3://media/{new_id()}")


@pytest.fixture(params=["local", "on_moto", "on_seaweedfs"])
def drop_folder(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def reelmill(settings):
    def call(*arguments):
        environment = os.environ | settings.as_environment()
        arguments = list(map(str, arguments))
        return CliRunner().invoke(main, arguments, env=environment, catch_exceptions=False)

    return call
