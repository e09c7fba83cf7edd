"""What lies under an S3 prefix, a page at a time, with each object pinned by the listing."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from botocore.exceptions import ClientError, NoCredentialsError, ParamValidationError

from reelmill.tasks.errors import InvalidSpec
from reelmill.tasks.ledger.records import Source
from reelmill.tasks.retry import Retrier
from reelmill.tasks.storage.s3 import s3_client, s3_errors, split_url, status_of, unversioned

_UNFINISHED: tuple[str, ...] = (
    ".part",
    ".partial",
    ".filepart",
    ".crdownload",
    ".download",
    ".opdownload",
)
_UNFINISHED += (".tmp", ".temp", ".!qb", "._copying_", "~")
_SYSTEM = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}


class Listed(NamedTuple):
    key: str  # relative to the prefix
    mark: str  # <ETag>@<LastModified>
    etag: str

    def source(self, prefix_url: str) -> Source:
        return Source(prefix_url + self.key, prefix_url + self.key, self.mark, self.etag)


def as_prefix(url: str) -> str:
    return url if url.endswith("/") else f"{url}/"


def is_hidden(name: str) -> bool:
    """Of one part of a key: a dot file, or what an operating system leaves behind."""
    return name.startswith((".", "~$")) or name in _SYSTEM


def is_clutter(key: str) -> bool:
    """A folder marker, something hidden, or a transfer under its temporary name."""
    if not key or key.endswith(("/", "_$folder$")) or key.lower().endswith(_UNFINISHED):
        return True
    return any(map(is_hidden, key.split("/")))


def check_listable(url: str, field: str) -> None:
    """Tells a wrong address or wrong credentials from an outage."""
    bucket, prefix = split_url(url)
    refusal = None if bucket else "it names no bucket"
    with s3_errors(url):
        try:
            if bucket:
                s3_client().list_objects_v2(Bucket=bucket, Prefix=prefix, MaxKeys=1)
        except (NoCredentialsError, ParamValidationError) as error:
            refusal = " ".join(str(error).split())
        except ClientError as error:
            if status_of(error) not in (400, 401, 403, 404):
                raise
            refusal = "{Code}: {Message}".format_map({"Message": ""} | error.response["Error"])
    if refusal:
        raise InvalidSpec(f"{field}: {url} cannot be listed: {refusal}", field)


def list_page(url: str, **request: Any) -> tuple[list[Listed], str | None]:
    """One request. Gives the objects whose address starts with `url`, and the next page's token."""
    bucket, prefix = split_url(url)
    with s3_errors(url):
        reply = s3_client().list_objects_v2(Bucket=bucket, Prefix=prefix, **request)
    page = [
        Listed(
            item["Key"][len(prefix) :], unversioned(tag := item["ETag"], item["LastModified"]), tag
        )
        for item in reply.get("Contents", [])
    ]
    return page, reply["NextContinuationToken"] if reply.get("IsTruncated") else None


def pages(url: str, with_retries: Retrier) -> Iterator[list[Listed]]:
    """After an outage the listing goes on where it was."""
    page, token = with_retries(list_page, url)
    yield page
    while token:
        page, token = with_retries(list_page, url, ContinuationToken=token)
        yield page
