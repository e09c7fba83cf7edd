"""What a rescan of finished objects costs: `python -m benchmarks.rescan [--objects N]`.

The objects are real, on SeaweedFS, and so are their records in Redis. A sample goes the whole way
through the watcher; the others get the record that the sample got, to spare their five outputs.
"""

import argparse
import collections
import http.client
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import boto3
import msgspec
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from msgspec.structs import replace

from reelmill.tasks.retry import Retrier
from reelmill.tasks.settings import Settings
from reelmill.tasks.storage.s3 import s3_client
from tests.ingest.drop_folder import DropFolder
from tests.loopback import LOOPBACK_ONLY
from tests.seaweedfs import SeaweedFS, using
from tests.servers import Redis

SAMPLE = 100


def fill(port, numbers):
    """Signed by hand: boto3's client would spend more time on this than the server does."""
    signer = S3SigV4Auth(boto3.Session().get_credentials(), "s3", "us-east-1")
    connection = http.client.HTTPConnection("127.0.0.1", port)
    for number in numbers:
        path = f"/media/in/{number // 1000:03d}/{number}.wav"
        signer.add_auth(request := AWSRequest("PUT", f"http://127.0.0.1:{port}{path}", data=b"x"))
        connection.request("PUT", path, b"x", dict(request.headers))
        reply = connection.getresponse()
        assert reply.status == 200, reply.read()
        reply.read()
    connection.close()


def mark_finished(drop_folder):
    watcher = drop_folder.watcher()
    sample = watcher.versions.read("sample/0.wav").record
    assert sample.state == "succeeded"
    for page in watcher.inbox.store.pages("", Retrier(60)):
        records = {
            entry.key: msgspec.json.encode(
                replace(sample, fingerprint=entry.fingerprint, version=entry.fingerprint)
            )
            for entry in page
            if not entry.key.startswith("sample/")
        }
        if records:
            drop_folder.service.ledger.redis.hset(watcher.versions.redis_key, mapping=records)
    return drop_folder.service.ledger.redis.memory_usage(watcher.versions.redis_key, samples=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objects", type=int, default=100_000)
    objects = parser.parse_args().objects
    os.environ.update(LOOPBACK_ONLY)
    with tempfile.TemporaryDirectory() as folder:
        (data := Path(folder, "s3")).mkdir()
        with Redis(folder) as redis, SeaweedFS(data) as s3, using(s3):
            s3_client().create_bucket(Bucket="media")
            drop_folder = DropFolder(Settings(home=folder, redis_url=redis.url), "s3://media")
            for number in range(SAMPLE):
                drop_folder.drop(f"sample/{number}.wav")
            drop_folder.run_round()
            with ThreadPoolExecutor(4) as threads:
                shares = [range(SAMPLE + first, objects, 4) for first in range(4)]
                list(threads.map(fill, [s3.port] * 4, shares))
            memory = mark_finished(drop_folder)
            records = drop_folder.service.ledger.redis.hlen(
                drop_folder.watcher().versions.redis_key
            )

            requests = collections.Counter()
            s3_client().meta.events.register(
                "before-call.s3", lambda model, **_: requests.update([model.name])
            )
            started = time.monotonic()
            cpu = time.process_time()
            drop_folder.scan()
            seconds = time.monotonic() - started
            cpu = time.process_time() - cpu
            submitted = len(drop_folder.jobs()) - SAMPLE

    print(f"finished objects  {records}, {memory / records:.0f} bytes of Redis each")
    print(f"jobs submitted    {submitted}")
    print(f"S3 requests       {dict(requests)}")
    print(f"rescan            {seconds:.1f} s, of which {cpu:.1f} s are the watcher's CPU")
    print(f"load              {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    raise SystemExit(bool(submitted) or set(requests) != {"ListObjectsV2"} or records != objects)


if __name__ == "__main__":
    main()
