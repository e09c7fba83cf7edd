"""The checks of `reelmill doctor`."""

from __future__ import annotations

from collections.abc import Iterator

from reelmill.api.settings import ApiSettings
from reelmill.cli.checks import machine, services
from reelmill.cli.checks.finding import Finding
from reelmill.tasks.errors import InvalidSettings
from reelmill.tasks.ledger.ledger import Ledger
from reelmill.tasks.settings import Settings


def findings() -> Iterator[Finding]:
    """Runs every check, the quick ones first."""
    try:
        settings = Settings.read()
        ApiSettings.read()
        ledger = Ledger(settings)
    except InvalidSettings as error:
        yield Finding("settings", "fault", str(error), "Correct the variable, or unset it.")
        return
    yield Finding("settings", "ok", f"home {settings.home_folder}, namespace {settings.namespace}")
    yield from services.findings(ledger)
    yield from machine.findings(settings)
