"""Every command in the README, as it stands there."""

import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.needs import ROOT, need_model, need_program

pytestmark = pytest.mark.models

README = (ROOT / "README.md").read_text()
COMMANDS = [
    line.partition("  #")[0].strip()
    for block in re.findall(r"(?s)```sh\n(.*?)```", README)
    for line in block.splitlines()
]
PRINTS = {
    "make demo": ["Friday", "pumpkins"],
    "reelmill run samples/meeting.opus --format srt": ["1\n00:00:00,", "Friday"],
    'reelmill run samples/garden.mp4 --prompt "What will they plant next year?"': ["pumpkins"],
}
ACTIVATE = ". .venv/bin/activate"


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    if Path(sys.prefix) != ROOT / ".venv":
        pytest.skip("the README's commands use the .venv that `make test` sets up")
    need_program("make")
    for name in ("openai/whisper-base", "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"):
        need_model(name)
    home = {"REELMILL_HOME": str(tmp_path_factory.mktemp("home")), "CUDA_VISIBLE_DEVICES": ""}
    options = {"env": os.environ | home, "cwd": ROOT, "stdout": subprocess.PIPE, "text": True}
    return lambda command: subprocess.Popen(f"{ACTIVATE} && exec {command}", shell=True, **options)


def test_no_command_goes_untested():
    assert set(COMMANDS) == {*PRINTS, ACTIVATE, "reelmill up", "make test"}
    assert "make test" in (ROOT / ".ci" / "run").read_text().splitlines()


@pytest.mark.parametrize("command", PRINTS)
def test_a_command_prints_its_result(shell, command):
    process = shell(command)
    printed, _ = process.communicate()
    assert process.returncode == 0
    assert all(words.lower() in printed.lower() for words in PRINTS[command]), printed


def test_while_up_runs_the_python_example_does(shell, tmp_path):
    with socket.socket() as probe:
        taken = probe.connect_ex(("127.0.0.1", 8000)) == 0
    (tmp_path / "example.py").write_text(re.search(r"(?s)```python\n(.*?)```", README)[1])
    up = shell("reelmill up" + " --port 0" * taken)
    try:
        assert up.stdout.readline().startswith("Reelmill is up at http://127.0.0.1:")
        assert "Friday" in shell(f"python {tmp_path / 'example.py'}").communicate()[0]
    finally:
        up.send_signal(signal.SIGINT)
        up.communicate(timeout=60)
    assert up.returncode == 0
