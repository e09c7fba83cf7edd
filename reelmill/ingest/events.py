"""S3 events from an SQS queue. An event is only a hint to look: they repeat and come unordered."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote_plus, urlsplit

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError

from reelmill.tasks.errors import InvalidSpec
from reelmill.tasks.spec import is_web_address
from reelmill.tasks.storage.s3 import s3_client, s3_errors, status_of

log = logging.getLogger(__name__)
LONG_POLL_SECONDS = 5
_CONFIG = Config(connect_timeout=3, retries={"mode": "standard", "total_max_attempts": 2})


class Event(NamedTuple):
    receipt: str
    urls: list[str]  # s3://bucket/key


class Events:
    def __init__(self, queue_url: str) -> None:
        if not is_web_address(queue_url):
            raise InvalidSpec("--events: give the queue's URL, not its name or ARN", "--events")
        self._url = queue_url
        host = (urlsplit(queue_url).hostname or "").split(".")
        region = host[1] if host[0] == "sqs" and host[1:] else s3_client().meta.region_name
        self._sqs = boto3.session.Session().client("sqs", region_name=region, config=_CONFIG)

    def check(self) -> None:
        with s3_errors(self._url):
            try:
                self._sqs.get_queue_attributes(QueueUrl=self._url, AttributeNames=["QueueArn"])
            except ClientError as error:
                if status_of(error) >= 500:
                    raise
                raise InvalidSpec(f"--events: {error}", "--events") from None

    def receive(self, seconds: int = LONG_POLL_SECONDS) -> list[Event]:
        with s3_errors(self._url):
            reply = self._sqs.receive_message(
                QueueUrl=self._url, MaxNumberOfMessages=10, WaitTimeSeconds=seconds
            )
        return [Event(m["ReceiptHandle"], urls_in(m["Body"])) for m in reply.get("Messages", [])]

    def acknowledge(self, events: list[Event]) -> None:
        """One that fails comes again, which does no harm."""
        entries = [{"Id": str(n), "ReceiptHandle": e.receipt} for n, e in enumerate(events)]
        if entries:
            with s3_errors(self._url):
                self._sqs.delete_message_batch(QueueUrl=self._url, Entries=entries)


def urls_in(body: str) -> list[str]:
    """The objects that a message names, be it from S3 itself, through SNS or EventBridge."""
    try:
        return list(_objects(json.loads(body)))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        log.warning("watch.not_an_s3_event", extra={"body": body[:80]})
        return []


def _objects(message: Any) -> Iterator[str]:
    if message.get("Type") == "Notification":
        yield from _objects(json.loads(message["Message"]))
    elif "detail" in message:
        bucket, key = message["detail"]["bucket"]["name"], message["detail"]["object"]["key"]
        yield from {f"s3://{bucket}/{each}": None for each in (key, unquote_plus(key))}
    elif message.get("Event") != "s3:TestEvent":
        for about in (record["s3"] for record in message["Records"]):
            yield f"s3://{about['bucket']['name']}/{unquote_plus(about['object']['key'])}"
