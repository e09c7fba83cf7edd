"""A store under an S3 prefix, and the boto3 client that all S3 access shares."""

from __future__ import annotations

import contextlib
import io
import threading
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO

import boto3
import urllib3.exceptions
from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from reelmill.tasks.errors import Unavailable
from reelmill.tasks.redaction import redact
from reelmill.tasks.storage.entry import Entry

_CONFIG = Config(
    signature_version="s3v4",
    connect_timeout=3,
    read_timeout=30,
    retries={"mode": "standard", "total_max_attempts": 2},  # longer waits are the ledger's
    max_pool_connections=64,
)
# A stream's size is unknown, and S3 takes 10,000 parts: this allows 156 GiB in 64 MiB of memory.
_TRANSFER = TransferConfig(multipart_chunksize=16 << 20, max_concurrency=2)
_TRANSFER.max_in_memory_upload_chunks = 2

_client: Any = None
_creating = threading.Lock()


def s3_client() -> Any:
    """Configured by boto3's own `AWS_*` variables and files."""
    global _client
    with _creating:
        _client = _client or boto3.session.Session().client("s3", config=_CONFIG)
    return _client


def split_url(url: str) -> tuple[str, str]:
    """Bucket and key. An s3:// address is not percent-encoded."""
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return bucket, key


def status_of(error: ClientError) -> int:
    return int(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))


def unversioned(etag: str, modified: datetime) -> str:
    """The version of an object that has no VersionId. Listings and HEAD agree to the second."""
    return f"{etag.strip(chr(34))}@{modified:%Y-%m-%dT%H:%M:%SZ}"


@contextlib.contextmanager
def s3_errors(url: str) -> Iterator[None]:
    try:
        yield
    except (BotoCoreError, Boto3Error, ClientError, urllib3.exceptions.HTTPError, OSError) as error:
        raise Unavailable(f"{url} is not available: {redact(str(error))}") from error


class S3Store:
    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        self.bucket, prefix = split_url(self.url)
        self.prefix = f"{prefix}/" if prefix else ""

    def put(self, key: str, data: bytes, *, replace: bool = False) -> bool:
        condition = {} if replace else {"IfNoneMatch": "*"}
        with self._unless(412):
            s3_client().put_object(**self._at(key), Body=data, **condition)
            return True
        return False

    def put_stream(self, key: str, stream: BinaryIO) -> None:
        with s3_errors(self.url):
            s3_client().upload_fileobj(stream, **self._at(key), Config=_TRANSFER)

    def put_file(self, key: str, path: Path) -> None:
        with s3_errors(self.url):
            s3_client().upload_file(str(path), **self._at(key))

    def copy(self, source: str, key: str) -> bool:
        with self._unless(404):
            s3_client().copy(self._at(source), **self._at(key))
            return True
        return False

    def get(self, key: str) -> bytes | None:
        with self._unless(404):
            return bytes(s3_client().get_object(**self._at(key))["Body"].read())
        return None

    def size(self, key: str) -> int | None:
        with self._unless(404):
            return int(s3_client().head_object(**self._at(key))["ContentLength"])
        return None

    def open_range(self, key: str, byte_range: range) -> BinaryIO:
        if not byte_range:
            return io.BytesIO()
        header = f"bytes={byte_range.start}-{byte_range.stop - 1}"
        with s3_errors(self.url):
            return s3_client().get_object(**self._at(key), Range=header)["Body"]

    def as_file(self, key: str, scratch: Path) -> Path | None:
        with self._unless(404):
            body = s3_client().get_object(**self._at(key))["Body"]
            with contextlib.closing(body), scratch.open("wb") as file:
                file.writelines(body.iter_chunks(1 << 20))
            return scratch
        return None

    def delete(self, key: str) -> None:
        keys = [entry.key for entry in self.entries(key)] if key.endswith("/") else [key]
        with s3_errors(self.url):
            for first in range(0, len(keys), 1000):
                objects = [{"Key": self.prefix + each} for each in keys[first : first + 1000]]
                reply = s3_client().delete_objects(Bucket=self.bucket, Delete={"Objects": objects})
                if reply.get("Errors"):
                    raise Unavailable(f"{self.url} refused to delete: {reply['Errors'][0]}")

    def entries(self, prefix: str) -> Iterator[Entry]:
        with s3_errors(self.url):
            pages = s3_client().get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self.bucket, Prefix=self.prefix + prefix):
                for item in page.get("Contents", []):
                    key = item["Key"].removeprefix(self.prefix)
                    yield Entry(key, item["Size"], item["LastModified"].timestamp())

    def _at(self, key: str) -> dict[str, str]:
        return {"Bucket": self.bucket, "Key": self.prefix + key}

    @contextlib.contextmanager
    def _unless(self, expected: int) -> Iterator[None]:
        """Leaves the block quietly on this status. A missing bucket is a fault, not a miss."""
        with s3_errors(self.url):
            try:
                yield
            except ClientError as error:
                no_bucket = error.response.get("Error", {}).get("Code") == "NoSuchBucket"
                if status_of(error) != expected or no_bucket:
                    raise
