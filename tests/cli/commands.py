"""The `reelmill` command as a process of its own."""

import os
import subprocess
import sys

from tests.needs import ROOT

# Python refuses to import a module whose entry is None, as if it were not installed.
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None"


def command(*arguments, before="pass"):
    code = f"{before}\nfrom reelmill.cli import main; main(prog_name='reelmill')"
    return [sys.executable, "-c", code, *map(str, arguments)]


def reelmill(*arguments, variables, before="pass"):
    return subprocess.run(
        command(*arguments, before=before),
        env=os.environ | variables,
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=120,
    )
