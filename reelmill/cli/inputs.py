"""From the command line's files, folders and lists to one set of job fields per input."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from reelmill.client.sync_client import Submission
from reelmill.tasks.errors import InvalidSpec
from reelmill.tasks.ledger.records import Source
from reelmill.tasks.retry import command_retrier
from reelmill.tasks.spec import parse_spec
from reelmill.tasks.storage.ignored_files import is_hidden_or_partial, is_sidecar
from reelmill.tasks.storage.pinning import is_path, pin_entry
from reelmill.tasks.storage.store import as_prefix

Fields = dict[str, Any]
_ONE_KEY = "--idempotency-key names one job, but there are several inputs"


class ListedObject(Fields):
    """The fields of an object under a prefix. The listing has pinned it already."""

    source: Source


def expand(
    inputs: Sequence[str],
    lists: Sequence[str],
    options: Fields,
    out: Path | None,
    store: str | None = None,
) -> list[Fields]:
    """Every input is checked before any is submitted. What lies in `store` is no input."""
    return list(each_job(named_inputs(inputs, lists, options), out, store))


def named_inputs(inputs: Sequence[str], lists: Sequence[str], options: Fields) -> list[Fields]:
    """Checked, with folders and prefixes not yet opened."""
    if not inputs and not lists:
        raise click.UsageError("name at least one file, folder or list")
    named: list[Fields] = []
    for name in inputs:
        if name.startswith("@") and not Path(name).exists():
            named += _listed(name[1:], options)
        else:
            named.append(_checked({**options, "input": name}))
    for name in lists:
        named += _listed(name, options)
    for fields in filter(is_prefix, named):
        from reelmill.tasks.storage.s3 import S3Store

        if "idempotency_key" in fields:
            raise click.UsageError("--idempotency-key names one job; a prefix resumes without it")
        S3Store(fields["input"]).check("input")
    if "idempotency_key" in options and len(named) > 1:
        raise click.UsageError(_ONE_KEY)
    return named


def each_job(named: list[Fields], out: Path | None, store: str | None) -> Iterator[Fields]:
    """Folders are read before the first job is given. A prefix is listed as its jobs are taken."""
    opened = [job for fields in named for job in _files_of(fields, out)]
    if len(opened) > 1 and len(named) == 1 and "idempotency_key" in named[0]:
        raise click.UsageError(_ONE_KEY)
    found = False
    for fields in opened:
        for job in _objects_of(fields, store) if is_prefix(fields) else [fields]:
            found = True
            yield job
    if not found:
        raise click.UsageError("found no recordings")


def is_prefix(fields: Fields) -> bool:
    return fields["input"].startswith("s3://") and fields["input"].endswith("/")


def _checked(fields: Fields) -> Fields:
    if isinstance(address := fields.get("input"), str) and re.fullmatch(r"s3://[^/]+/?", address):
        parse_spec({**fields, "input": "any"})
        return {**fields, "input": address.rstrip("/") + "/"}  # a whole bucket
    Submission.of(fields, {})
    return fields


def _files_of(fields: Fields, out: Path | None) -> Iterator[Fields]:
    address = fields["input"]
    if not (is_path(address) and os.path.isdir(address)):  # noqa: PTH112 - it never raises
        yield fields
        return
    task, passed_over = parse_spec({**fields, "input": "any"}).resolved_task, 0
    for path in _walk(Path(address), out and out.resolve(), set()):
        if is_sidecar(path.name, task):
            passed_over += 1
        else:
            yield {**fields, "input": str(path)}
    _say_passed_over(address, passed_over)


def _objects_of(fields: Fields, store: str | None) -> Iterator[Fields]:
    from reelmill.tasks.storage.s3 import S3Store

    prefix, spec, passed_over = fields["input"], parse_spec({**fields, "input": "any"}), 0
    written = [store and f"{store.rstrip('/')}/jobs", spec.output and spec.output.to]
    folders = {as_prefix(url) for url in written if url} - {prefix}
    ours = tuple(folder for folder in folders if folder.startswith(prefix))
    for page in S3Store(prefix).pages("", command_retrier()):
        for item in page:
            if is_hidden_or_partial(item.key) or (prefix + item.key).startswith(ours):
                continue
            if is_sidecar(item.key, spec.resolved_task):
                passed_over += 1
                continue
            job = ListedObject(fields, input=prefix + item.key)
            job.source = pin_entry(prefix + item.key, item)
            yield job
    _say_passed_over(prefix, passed_over)


def _say_passed_over(address: str, count: int) -> None:
    if count:
        what = (
            "1 file that is no recording" if count == 1 else f"{count} files that are no recordings"
        )
        click.echo(f"{address}: passed over {what}", err=True)


def _walk(folder: Path, out: Path | None, seen: set[Path]) -> Iterator[Path]:
    seen.add(folder.resolve())
    try:
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise click.UsageError(f"{folder}: {error.strerror}") from None
    for path in paths:
        if not path.is_dir():
            yield path
        elif path.resolve() not in seen and path.resolve() != out:
            yield from _walk(path, out, seen)


def _listed(name: str, options: Fields) -> Iterator[Fields]:
    """A relative path is looked for beside the list, then in the current folder."""
    try:
        data = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
    except OSError as error:
        raise click.UsageError(f"{name}: {error.strerror}") from None
    for number, line in enumerate(
        _text(data).replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1
    ):
        line = line.strip()
        if not line or line.startswith("#"):
            continue
        try:
            fields = json.loads(line) if line.startswith("{") else {"input": _unquoted(line)}
            fields = _checked({**options, **fields})
        except (InvalidSpec, ValueError) as error:
            raise click.UsageError(f"{name}, line {number}: {error}") from None
        beside = Path(name).parent / fields["input"]
        if is_path(fields["input"]) and os.path.exists(beside):  # noqa: PTH110 - it never raises
            fields["input"] = str(beside)
        yield fields


def _text(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeError:
        return data.decode("cp1252", errors="replace")


def _unquoted(line: str) -> str:
    return line[1:-1] if len(line) > 2 and line[0] == line[-1] == '"' else line
