"""An inbox under an S3 prefix."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from botocore.exceptions import ClientError

from reelmill.ingest.inbox import Drop
from reelmill.tasks.ledger.records import Source, new_id
from reelmill.tasks.retry import Retrier
from reelmill.tasks.service import JobService, Staged, stem_of
from reelmill.tasks.storage import listing
from reelmill.tasks.storage.s3 import s3_client, s3_errors, split_url, status_of, unversioned


class S3Inbox:
    def __init__(self, url: str) -> None:
        self.url = listing.as_prefix(url)
        self._bucket, self._prefix = split_url(self.url)

    def check(self) -> None:
        listing.check_listable(self.url, "FOLDER")

    def pages(self, folder: str, with_retries: Retrier) -> Iterator[dict[str, str]]:
        for page in listing.pages(self.url + folder, with_retries):
            yield {folder + item.key: item.mark for item in page}

    def look(self, key: str) -> Drop | None:
        url = self.url + key
        with s3_errors(url):
            try:
                head = s3_client().head_object(Bucket=self._bucket, Key=self._prefix + key)
            except ClientError as error:
                if status_of(error) not in (400, 403, 404):
                    raise
                return None if status_of(error) == 404 else self._as_listed(key)
        if not head["ContentLength"] and "directory" in head.get("ContentType", ""):
            return None
        mark = unversioned(head["ETag"], head["LastModified"])
        if head.get("VersionId") in (None, "null"):
            return Drop(key, mark, mark, Source(url, url, mark, head["ETag"]))
        return Drop(key, mark, head["VersionId"], Source(url, url, head["VersionId"]))

    def _as_listed(self, key: str) -> Drop | None:
        """An object that we may not read still gets a job: the worker reads it, or says why not."""
        page, _ = listing.list_page(self.url + key, MaxKeys=1)
        if not page or page[0].key:
            return None
        return Drop(key, page[0].mark, page[0].mark, page[0].source(self.url + key))

    def unsettled(self, drop: Drop) -> float:
        return 0  # an object appears whole

    def read(self, key: str, limit: int) -> bytes | None:
        with s3_errors(self.url + key):
            try:
                reply = s3_client().get_object(Bucket=self._bucket, Key=self._prefix + key)
                with contextlib.closing(reply["Body"]) as body:
                    return bytes(body.read(limit))
            except ClientError as error:
                code = error.response.get("Error", {}).get("Code")
                if code in ("NoSuchKey", "KeyTooLongError"):
                    return None
                if code not in ("AccessDenied", "InvalidObjectState"):
                    raise
        raise PermissionError(0, code)

    def stage(self, drop: Drop, service: JobService) -> Staged | None:
        assert drop.source
        return Staged(new_id(), drop.source, stem_of(drop.key))
