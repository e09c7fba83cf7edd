"""A batch's results as JSON Lines, split into files (shards) of a set length."""

from __future__ import annotations

import collections
import itertools
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, BinaryIO, cast

from reelmill.tasks.errors import JobNotFound, Unavailable
from reelmill.tasks.formats.file_formats import FORMATS
from reelmill.tasks.ledger.ledger import Ledger
from reelmill.tasks.ledger.records import JobRecord
from reelmill.tasks.result import Result
from reelmill.tasks.retry import Retrier
from reelmill.tasks.storage.results import read_result
from reelmill.tasks.storage.store import Store

READ_THREADS = 16  # also the most results that are in memory at once
PAGE_SIZE = 200  # records read from the ledger in one call


class ShardWriter:
    """Each file appears atomically. Writing again replaces an earlier export of the same batch."""

    def __init__(
        self, ledger: Ledger, store: Store, batch: str, destination: Store, with_retries: Retrier
    ) -> None:
        self._ledger = ledger
        self._store = store
        self._batch = batch
        self._destination = destination
        self._with_retries = with_retries
        self.counts: collections.Counter[str] = collections.Counter()  # exported, by status

    def write(self, results_per_shard: int) -> Iterator[str]:
        """Export the jobs that have ended, in the order of submission. Yields each file's name."""
        results = self._results()
        for number in itertools.count():
            with tempfile.TemporaryFile() as shard:
                for result in itertools.islice(results, results_per_shard):
                    self.counts[result.status] += 1
                    _append(shard, FORMATS["json"].render(result))
                if not shard.tell():
                    break
                self._with_retries(self._upload, self._name(number), shard)
            yield self._name(number)
        self._with_retries(self._remove_shards_from, number)

    def _name(self, number: int) -> str:
        return f"{self._batch}-{number:05d}.jsonl"

    def _results(self) -> Iterator[Result]:
        scope = f"batch:{self._batch}"
        cursor = None
        with ThreadPoolExecutor(READ_THREADS) as threads:
            while page := self._with_retries(
                self._ledger.page, scope, None, cursor, PAGE_SIZE, newest_first=False
            ):
                records = self._with_retries(self._ledger.records, [job_id for _, job_id in page])
                ended = [record for record in records if record and record.info.status.final]
                for first in range(0, len(ended), READ_THREADS):
                    group = ended[first : first + READ_THREADS]
                    yield from filter(None, threads.map(self._read, group))
                cursor, _ = page[-1]

    def _read(self, record: JobRecord) -> Result | None:
        try:
            return self._with_retries(read_result, self._ledger, self._store, record)
        except JobNotFound:  # it has expired since its record was read
            return None

    def _upload(self, name: str, shard: IO[bytes]) -> None:
        """Through a second file object, which boto3 may close without preventing a retry."""
        with open(shard.fileno(), "rb", closefd=False) as reader:
            reader.seek(0)
            self._destination.put_stream(name, cast(BinaryIO, reader))

    def _remove_shards_from(self, first: int) -> None:
        """Shards that an earlier, longer export left behind would hold some results twice."""
        end = first
        while self._destination.size(self._name(end)) is not None:
            end += 1
        for number in reversed(range(first, end)):
            self._destination.delete(self._name(number))


def _append(shard: IO[bytes], line: bytes) -> None:
    try:
        shard.write(line)
        shard.flush()
    except OSError as error:
        raise Unavailable(f"{tempfile.gettempdir()} cannot be written: {error.strerror}") from None
