import json
import subprocess
import sys

import pytest

PROGRAM = """
import logging, sys
from reelmill.tasks.logs import configure_logging

configure_logging(getattr(logging, sys.argv[1]))
library = logging.getLogger("library")
library.setLevel(logging.DEBUG)
library.debug("their debug")
library.info("their info")
library.warning("their warning")
logging.getLogger("reelmill.worker").info("our info")
"""


@pytest.mark.parametrize(
    ("level", "events"),
    [
        ("WARNING", ["their warning"]),
        ("INFO", ["their warning", "our info"]),
        ("DEBUG", ["their debug", "their info", "their warning", "our info"]),
    ],
)
def test_a_library_that_sets_its_own_level_logs_no_more_than_others(level, events):
    command = [sys.executable, "-c", PROGRAM, level]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    assert [json.loads(line)["event"] for line in lines] == events
