"""Results on standard output or in files; progress, warnings and errors on standard error."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import click

from reelmill.cli.out_folder import OutFolder, Place
from reelmill.tasks.formats.file_formats import FORMATS
from reelmill.tasks.result import Result, Status
from reelmill.tasks.settings import Settings


def plain(text: str) -> str:
    """A file name or a transcript must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)


def print_result(result: Result, format: str, heading: bool = False) -> None:
    if result.status != Status.SUCCEEDED and format not in ("json", "msgpack"):
        return
    data = FORMATS[format].render(result)
    if heading:
        data = f"==> {plain(result.key)} <==\n".encode() + data
    if format != "msgpack" and sys.stdout.isatty():
        data = plain(data.decode()).encode()
    click.echo(data, nl=False)


def print_problems(result: Result) -> None:
    for warning in result.warnings:
        click.echo(plain(f"{result.key}: warning: {warning}"), err=True)
    if result.status != Status.SUCCEEDED:
        why = f"{result.error.code}: {result.error.message}" if result.error else result.status
        click.echo(plain(f"{result.key}: {why}"), err=True)
    elif result.task == "transcribe" and not result.usage.windows and not result.text:
        click.echo(plain(f"{result.key}: no speech was found"), err=True)


class Report:
    """`jobs` is what is left to do. `deliver` takes their results in any order."""

    def __init__(
        self, jobs: list[dict[str, Any]], format: str, out: Path | None, settings: Settings
    ) -> None:
        if out is None and len(jobs) > 1 and format in ("srt", "vtt"):
            raise click.UsageError(f"--format {format} with several inputs needs --out DIR")
        self.jobs, self._format = jobs, format
        self._folder = out and OutFolder(out, format, settings)
        self._places: list[Place] = []
        self._held: dict[int, Result] = {}
        self._printed = self._failed = 0
        self._progress: Any = None
        if self._folder:
            places = [self._folder.place(fields) for fields in jobs]
            self.jobs = [fields for fields, place in zip(jobs, places, strict=True) if place]
            self._places = [place for place in places if place]
            if skipped := len(jobs) - len(self.jobs):
                click.echo(f"skipped {skipped} of {len(jobs)} inputs: already in {out}", err=True)

    def deliver(self, results: Callable[[], Iterable[tuple[int, Result]]]) -> None:
        """Take each result with its job's position, then exit with the command's status."""
        with self._progress_bar():
            for position, result in results() if self.jobs else ():
                self._failed += result.status != Status.SUCCEEDED
                with self._bar_hidden():
                    self._take(position, result)
        sys.exit(1 if self._failed else 0)

    def show(self, label: str, done: float) -> None:
        """`done` counts jobs, a running one by its share."""
        if self._progress:
            self._progress.update(self._progress.task_ids[0], description=label, completed=done)

    def _take(self, position: int, result: Result) -> None:
        print_problems(result)
        if self._folder:
            self._folder.write(self._places[position], result)
            return
        self._held[position] = result
        while self._printed in self._held:
            heading = self._format == "text" and len(self.jobs) > 1
            print_result(self._held.pop(self._printed), self._format, heading)
            self._printed += 1

    @contextlib.contextmanager
    def _progress_bar(self) -> Iterator[None]:
        if not sys.stderr.isatty():
            yield
            return
        from rich import console, progress

        columns = [progress.SpinnerColumn(), *progress.Progress.get_default_columns()]
        terminal = console.Console(stderr=True)
        bar = progress.Progress(*columns, console=terminal, transient=True, redirect_stdout=False)
        with bar as self._progress:
            bar.add_task("starting", total=len(self.jobs))
            yield

    @contextlib.contextmanager
    def _bar_hidden(self) -> Iterator[None]:
        if self._progress:
            self._progress.stop()
        yield
        if self._progress:
            self._progress.start()
