"""A batch's results as JSON Lines, in files of a set length."""

from __future__ import annotations

import collections
import itertools
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, BinaryIO, cast

from reelmill.tasks.errors import JobNotFound, Unavailable
from reelmill.tasks.formats.file_formats import FORMATS
from reelmill.tasks.ledger.records import JobRecord
from reelmill.tasks.result import Result
from reelmill.tasks.retry import Retrier
from reelmill.tasks.service import JobService
from reelmill.tasks.storage.store import Store

AT_ONCE = 16  # results in memory
PAGE = 200


class ShardWriter:
    """Each file appears whole. Writing again replaces an earlier export of the same batch."""

    def __init__(self, service: JobService, batch: str, to: Store, with_retries: Retrier) -> None:
        self._service, self._batch, self._to, self._with_retries = service, batch, to, with_retries
        self.counts: collections.Counter[str] = collections.Counter()

    def write(self, size: int) -> Iterator[str]:
        """The jobs that have ended, in the order of submission. Gives each file's name."""
        results = self._results()
        for number in itertools.count():
            with tempfile.TemporaryFile() as draft:
                for result in itertools.islice(results, size):
                    self.counts[result.status] += 1
                    _append(draft, FORMATS["json"].render(result))
                if not draft.tell():
                    break
                self._with_retries(self._upload, self._name(number), draft)
            yield self._name(number)
        self._with_retries(self._remove_from, number)

    def _name(self, number: int) -> str:
        return f"{self._batch}-{number:05d}.jsonl"

    def _results(self) -> Iterator[Result]:
        ledger, scope, after = self._service.ledger, f"batch:{self._batch}", None
        with ThreadPoolExecutor(AT_ONCE) as threads:
            while page := self._with_retries(ledger.page, scope, None, after, PAGE, False):
                records = self._with_retries(ledger.records, [job_id for _, job_id in page])
                ended = [record for record in records if record and record.info.status.final]
                for first in range(0, len(ended), AT_ONCE):
                    yield from filter(None, threads.map(self._read, ended[first : first + AT_ONCE]))
                after = page[-1][0]

    def _read(self, record: JobRecord) -> Result | None:
        try:
            return self._with_retries(self._service.result_of, record)
        except JobNotFound:  # it has expired since its record was read
            return None

    def _upload(self, name: str, draft: IO[bytes]) -> None:
        with open(draft.fileno(), "rb", closefd=False) as reader:
            reader.seek(0)
            self._to.put_stream(name, cast(BinaryIO, reader))

    def _remove_from(self, first: int) -> None:
        """What a longer, earlier export left would hold some results twice."""
        last = first
        while self._to.get(self._name(last)) is not None:
            last += 1
        for number in reversed(range(first, last)):
            self._to.delete(self._name(number))


def _append(draft: IO[bytes], line: bytes) -> None:
    try:
        draft.write(line)
        draft.flush()
    except OSError as error:
        raise Unavailable(f"{tempfile.gettempdir()} cannot be written: {error.strerror}") from None
