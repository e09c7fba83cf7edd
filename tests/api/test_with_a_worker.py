"""End to end, through a real Celery worker whose engine gives the file's hash as its text."""

import hashlib
import json

import openai
import pytest
from msgspec.structs import replace
from standardwebhooks import Webhook

from reelmill import Client, JobFailed
from reelmill.tasks.ledger.records import new_id
from reelmill.tasks.settings import Settings
from reelmill.tasks.storage.s3 import s3_client
from tests.api.harness import SECRET, receiver, running_api
from tests.servers import wait_until
from tests.workers import FakeWorker


@pytest.fixture(scope="module")
def deployment(redis_server, s3_server, tmp_path_factory):
    """The API and the worker share Redis and S3, and no folder."""
    s3_client().create_bucket(Bucket=(bucket := f"test-{new_id()}"))
    settings = Settings(
        home=str(tmp_path_factory.mktemp("api")),
        redis_url=redis_server.url,
        namespace=new_id(),
        store=f"s3://{bucket}/store",
        webhook_secret=SECRET,
        allow_networks="127.0.0.1/32",
    )
    prefixes = {"api_inputs": f"ann:s3://{bucket}/in", "api_outputs": f"ann:s3://{bucket}/out"}
    with (
        running_api(settings, api_tokens="ann:token-a", **prefixes) as url,
        FakeWorker(replace(settings, home=str(tmp_path_factory.mktemp("worker")))) as worker,
    ):
        yield url, bucket, worker


def digest(content):
    return hashlib.sha256(content).hexdigest()


def test_an_upload_gives_a_result_a_copy_and_then_a_webhook(deployment):
    url, bucket, _ = deployment
    copies = []

    def answer(_):
        copies.append(s3_client().get_object(Bucket=bucket, Key="out/会 議.txt")["Body"].read())
        return 204

    with receiver(answer) as server:
        output = {"to": f"s3://{bucket}/out", "formats": ["text"]}
        job = Client(url, token="token-a").submit(
            b"a", key="会 議", output=output, webhook=server.url
        )
        text = job.result(60).text
        wait_until(lambda: job.info().deliveries["webhook"].status == "delivered")
    (request,) = server.requests
    assert digest(b"a") in text
    assert copies == [f"{text}\n".encode()]
    assert Webhook(SECRET).verify(request.body, dict(request.headers))["data"]["text"] == text


def test_an_allowed_object_is_read(deployment):
    url, bucket, _ = deployment
    s3_client().put_object(Bucket=bucket, Key="in/a b+c.wav", Body=b"b")
    job = Client(url, token="token-a").submit(f"s3://{bucket}/in/a b+c.wav")
    assert digest(b"b") in job.result(60).text


def test_a_presigned_url_leaves_its_signature_nowhere(deployment):
    url, _, worker = deployment
    with receiver(lambda _: 403) as server, pytest.raises(JobFailed) as raised:
        Client(url, token="token-a").submit(f"{server.url}/a.wav?Signature=hush").result(60)
    assert server.requests[0].path == "/a.wav?Signature=hush"
    assert "hush" not in json.dumps(raised.value.result.to_dict()) + worker.log


def test_openais_client_is_served(deployment):
    with openai.OpenAI(base_url=f"{deployment[0]}/v1", api_key="token-a") as client:
        answer = client.audio.transcriptions.create(
            model="whisper-1", file=("a.wav", b"c"), prompt="Zoë", response_format="verbose_json"
        )
    assert digest(b"c") in answer.segments[0].text
