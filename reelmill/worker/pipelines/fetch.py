"""Brings a job's input to a local file, and holds it to the version that was accepted."""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import os
import stat
import threading
from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit

import httpx

from reelmill.tasks.errors import JobError, TransientError, Unavailable
from reelmill.tasks.ledger.records import Source, input_key
from reelmill.tasks.nonce import nonce
from reelmill.tasks.outbound import Outbound
from reelmill.tasks.redaction import redact
from reelmill.tasks.settings import Settings
from reelmill.tasks.storage import pinning
from reelmill.worker.pipelines.attempt import Attempt

CHUNK = 1 << 20


@contextlib.asynccontextmanager
async def fetched(attempt: Attempt, settings: Settings, scratch: Path) -> AsyncIterator[None]:
    """Sets the attempt's `path` and `content`, and checks on leaving that the file stayed put."""
    fetch = _Fetch(attempt, settings, scratch / nonce())
    try:
        with attempt.timing("fetch"):
            if not fetch.is_at_hand():  # a hand-over to a thread costs more than this look
                await asyncio.to_thread(fetch.run)
        attempt.result.input.version = attempt.result.input.version or attempt.content
        try:
            yield
        except JobError:
            await fetch.check_unchanged()  # a file that is being rewritten may look damaged
            raise
        await fetch.check_unchanged()
    finally:
        fetch.abandoned.set()
        if fetch.may_download:
            fetch.download.unlink(missing_ok=True)


class _Fetch:
    def __init__(self, attempt: Attempt, settings: Settings, download: Path) -> None:
        self._attempt, self._settings, self.download = attempt, settings, download
        self._source: Source = attempt.record.definition.source
        self.abandoned, self.may_download = threading.Event(), False

    def is_at_hand(self) -> bool:
        """Whether the input is a local file that is as it was accepted. Then it needs no `run`."""
        source = self._source
        if source.stored or not source.version or not (source.location or "").startswith("file:"):
            return False
        path = _path_of(source.location or "")
        with contextlib.suppress(OSError):
            if pinning.stamp_of(status := path.stat()) == source.stamp:
                self._check_size(status.st_size)
                self._stamp = source.stamp
                self._attempt.path, self._attempt.content = path, source.version
                return True
        return False

    def run(self) -> None:
        attempt, source = self._attempt, self._source
        try:
            if not (source.location or "").startswith("file:") or source.stored:
                self.may_download = True
                with contextlib.suppress(OSError):  # a cleaner of old files may have taken it
                    self.download.parent.mkdir(parents=True, exist_ok=True)
            stored = source.stored and attempt.store.as_file(input_key(attempt.id), self.download)
            if stored:
                self._open_file(stored)
            elif source.location is None:
                raise JobError(
                    "not_found",
                    "The upload is not in this worker's store. "
                    "REELMILL_STORE must name the same place for producers and workers.",
                )
            elif source.location.startswith("file:"):
                self._open_file(_path_of(source.location))
            elif source.location.startswith("s3:"):
                self._get_object(source.location)
            else:
                self._get_url(source.location)
        finally:
            if self.abandoned.is_set():
                self.download.unlink(missing_ok=True)

    async def check_unchanged(self) -> None:
        path = self._attempt.path
        with contextlib.suppress(FileNotFoundError):
            if pinning.file_stamp(path) == self._stamp:
                return
            if await asyncio.to_thread(pinning.file_version, path) == self._attempt.content:
                return
        raise self._changed()

    def _open_file(self, path: Path) -> None:
        source = self._source
        try:
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise JobError("unreadable_media", f"{source.uri} is not a regular file.")
            self._check_size(status.st_size)
            ours = path == self.download or source.location is None
            self._stamp = pinning.stamp_of(status)
            trusted = source.version and (ours or self._stamp == source.stamp)
            content = source.version if trusted else pinning.file_version(path)
        except (FileNotFoundError, NotADirectoryError):
            raise JobError("not_found", f"There is no file {source.uri}.") from None
        except OSError as error:
            raise JobError("unreadable_media", f"{source.uri}: {error.strerror}.") from None
        if source.version not in (None, content):
            raise self._changed()
        self._attempt.path, self._attempt.content = path, str(content)

    def _get_object(self, url: str) -> None:
        from botocore.exceptions import ClientError, NoCredentialsError, ParamValidationError

        from reelmill.tasks.storage import s3

        source, (bucket, key) = self._source, s3.split_url(url)
        pin = {"IfMatch": source.stamp} if source.stamp else {"VersionId": source.version}
        with s3.s3_errors(url):
            try:
                reply = s3.s3_client().get_object(
                    Bucket=bucket, Key=key, **(pin if source.version else {})
                )
            except NoCredentialsError:
                raise TransientError(
                    "not_found", f"The worker has no S3 credentials for {url}."
                ) from None
            except ParamValidationError:
                raise JobError("not_found", f"{url} is not a valid S3 address.") from None
            except ClientError as error:
                status, code = s3.status_of(error), error.response.get("Error", {}).get("Code")
                if status == 412 or code == "NoSuchVersion":
                    raise self._changed() from None
                if status in (301, 400, 403, 404, 405) and code not in (
                    "ExpiredToken",
                    "RequestTimeout",
                ):
                    raise JobError("not_found", f"{url} cannot be read: {code}.") from None
                raise
            with contextlib.closing(reply["Body"]) as body:
                self._check_size(reply["ContentLength"])
                self._save(body.iter_chunks(CHUNK))

    def _get_url(self, url: str) -> None:
        uri = self._source.uri
        try:
            with Outbound(self._settings.allowed_networks).request("GET", url) as response:
                if (status := response.status_code) != 200:
                    fault = TransientError if status >= 500 or status in (408, 429) else JobError
                    raise fault("not_found", f"{uri} answered with status {status}.")
                length = response.headers.get("content-length", "")
                self._check_size(int(length) if length.isdecimal() else 0)
                self._save(response.iter_bytes(CHUNK))
        except httpx.HTTPError as error:
            raise TransientError(
                "not_found", f"{uri} could not be fetched: {redact(str(error))}"
            ) from None

    def _save(self, chunks: Iterable[bytes]) -> None:
        content, size = hashlib.sha256(), 0
        try:
            with self.download.open("wb") as file:
                for chunk in chunks:
                    if self.abandoned.is_set():
                        raise Unavailable("the job was stopped")
                    self._check_size(size := size + len(chunk))
                    content.update(chunk)
                    file.write(chunk)
            self._stamp = pinning.file_stamp(self.download)
        except OSError as error:
            raise Unavailable(f"the download could not be saved: {error.strerror}") from error
        self._attempt.path, self._attempt.content = self.download, f"sha256:{content.hexdigest()}"

    def _check_size(self, size: int) -> None:
        if size > (limit := self._settings.max_input_bytes):
            raise JobError(
                "too_large", f"The input has at least {size} bytes; the limit is {limit}."
            )

    def _changed(self) -> JobError:
        return JobError("input_changed", f"{self._source.uri} changed after the job was accepted.")


def _path_of(url: str) -> Path:
    return Path(os.fsdecode(unquote_to_bytes(urlsplit(url).path)))
