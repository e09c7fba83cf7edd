"""The folder of `--out`: one file per input, and a record that lets a second run skip it."""

from __future__ import annotations

import collections
import contextlib
import hashlib
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec

from reelmill.client.sync_client import Submission
from reelmill.tasks.errors import Unavailable
from reelmill.tasks.formats.file_formats import ERROR_EXTENSION, FORMATS, file_stem
from reelmill.tasks.result import Result, Status
from reelmill.tasks.service import stem_of
from reelmill.tasks.settings import Settings
from reelmill.tasks.storage import pinning
from reelmill.tasks.storage.store import open_store

RECORD = ".reelmill.jsonl"


class RecordLine(msgspec.Struct):
    """One line of the record. The last line about a file counts."""

    version: int
    source: str  # the input's address, and which mention of it in one call
    stem: str
    extension: str
    fingerprint: str | None  # of content, options and models; None when the job failed


class Place(NamedTuple):
    source: str
    stem: str
    options: bytes


class OutFolder:
    def __init__(self, folder: Path, format: str, settings: Settings) -> None:
        self._folder, self._format, self._settings = folder, FORMATS[format], settings
        self._store = open_store(str(folder))
        self._stems: dict[str, str] = {}
        self._done: dict[tuple[str, str], str | None] = {}
        self._mentions: collections.Counter[str] = collections.Counter()
        recorded = self._store.get(RECORD) or b""
        self._store.put(RECORD, b"")  # fails now, not after the work, if we cannot write here
        for text in recorded.splitlines():
            with contextlib.suppress(msgspec.DecodeError):  # a line cut off by a crash
                line = msgspec.json.decode(text, type=RecordLine)
                self._stems[line.source] = line.stem
                self._done[line.source, line.extension] = line.fingerprint
        # Some file systems ignore case.
        self._taken = {stem.casefold() for stem in self._stems.values()}

    def place(self, fields: dict[str, Any]) -> Place | None:
        """Where this input's result goes, or None when it is already there."""
        spec, address = Submission.of(fields, {}).spec, fields["input"]
        local = pinning.is_path(address)
        uri = pinning.printable(Path(address).absolute()) if local else pinning.public_url(address)
        self._mentions[uri] += 1
        source = f"{self._mentions[uri]} {spec.key or ''} {uri}"
        if source not in self._stems:
            name = uri if local else urlsplit(uri).path
            self._stems[source] = self._free(file_stem(spec.key or stem_of(name) or "sample"))
        settings = self._settings
        options = [spec.options(), spec.metadata, settings.speech_model, settings.vision_model]
        place = Place(source, self._stems[source], msgspec.json.encode(options, order="sorted"))
        done = self._done.get((source, self._format.extension))
        present = (self._folder / (place.stem + self._format.extension)).exists()
        if done and present and done == _fingerprint(place, self._version(address)):
            return None
        return place

    def write(self, place: Place, result: Result) -> None:
        result = msgspec.structs.replace(result, key=place.stem)
        name, error_name = place.stem + self._format.extension, place.stem + ERROR_EXTENSION
        fingerprint = None
        self._record(place, None)  # so that a crash in between leaves no stale claim
        if result.status == Status.SUCCEEDED:
            self._store.put(name, self._format.render(result), replace=True)
            self._store.delete(error_name)
            fingerprint = _fingerprint(place, result.input.version)
        else:
            self._store.put(error_name, FORMATS["json"].render(result), replace=True)
        self._record(place, fingerprint)

    def _record(self, place: Place, fingerprint: str | None) -> None:
        line = RecordLine(1, place.source, place.stem, self._format.extension, fingerprint)
        try:
            with (self._folder / RECORD).open("ab") as record:
                record.write(b"\n" + msgspec.json.encode(line))
        except OSError as error:
            raise Unavailable(f"{self._folder} cannot be written: {error.strerror}") from None

    def _free(self, stem: str) -> str:
        """Never the name of another input's result, nor of a file that we did not write."""
        name, repeats = stem, 0
        while (
            name.casefold() in self._taken
            or (self._folder / (name + self._format.extension)).exists()
        ):
            repeats += 1
            name = f"{stem}_{repeats}"
        self._taken.add(name.casefold())
        return name

    def _version(self, address: str) -> str | None:
        if address.startswith("s3://"):
            return pinning.pin_object(address).version
        if pinning.is_path(address):
            return pinning.pin_file(Path(address), self._settings.max_input_bytes).version
        return None  # a URL's content is not known without fetching it


def _fingerprint(place: Place, version: str | None) -> str | None:
    return version and hashlib.sha256(place.options + version.encode()).hexdigest()
