"""S3 events from an SQS queue. They repeat and come out of order, so each is only a hint."""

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
    receipt: str  # SQS's handle for deleting the message
    urls: list[str]  # s3://bucket/key


class EventQueue:
    def __init__(self, queue_url: str) -> None:
        if not is_web_address(queue_url):
            raise InvalidSpec("--events: give the queue's URL, not its name or ARN", "--events")
        self._url = queue_url
        host = (urlsplit(queue_url).hostname or "").split(".")
        region = host[1] if host[0] == "sqs" and host[1:] else s3_client().meta.region_name
        self._sqs = boto3.session.Session().client("sqs", region_name=region, config=_CONFIG)

    def check(self) -> None:
        """Raise `InvalidSpec` if the address or the credentials are wrong."""
        with s3_errors(self._url):
            try:
                self._sqs.get_queue_attributes(QueueUrl=self._url, AttributeNames=["QueueArn"])
            except ClientError as error:
                if status_of(error) >= 500:
                    raise
                raise InvalidSpec(f"--events: {error}", "--events") from None

    def receive(self, wait_seconds: int) -> list[Event]:
        with s3_errors(self._url):
            reply = self._sqs.receive_message(
                QueueUrl=self._url, MaxNumberOfMessages=10, WaitTimeSeconds=wait_seconds
            )
        return [Event(m["ReceiptHandle"], urls_in(m["Body"])) for m in reply.get("Messages", [])]

    def acknowledge(self, events: list[Event]) -> None:
        """Delete their messages. One that is not deleted comes again, which does no harm."""
        entries = [{"Id": str(n), "ReceiptHandle": e.receipt} for n, e in enumerate(events)]
        if entries:
            with s3_errors(self._url):
                self._sqs.delete_message_batch(QueueUrl=self._url, Entries=entries)


def urls_in(body: str) -> list[str]:
    """The objects that a message names, be it from S3 itself, through SNS or EventBridge."""
    try:
        return list(_object_urls(json.loads(body)))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        log.warning("watch.not_an_s3_event", extra={"body": body[:80]})
        return []


def _object_urls(message: Any) -> Iterator[str]:
    if message.get("Type") == "Notification":  # SNS
        yield from _object_urls(json.loads(message["Message"]))
    elif "detail" in message:  # EventBridge
        bucket = message["detail"]["bucket"]["name"]
        key = message["detail"]["object"]["key"]
        for spelling in dict.fromkeys([key, unquote_plus(key)]):  # it may or may not be encoded
            yield f"s3://{bucket}/{spelling}"
    elif message.get("Event") != "s3:TestEvent":
        for s3 in (record["s3"] for record in message["Records"]):
            yield f"s3://{s3['bucket']['name']}/{unquote_plus(s3['object']['key'])}"
