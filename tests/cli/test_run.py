"""`reelmill run` from a built wheel and from a git URL, outside the checkout, with whisper-tiny."""

import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import psutil
import pytest

from tests.needs import ROOT, need_model, need_program
from tests.recordings import SAMPLES
from tests.servers import wait_until

pytestmark = pytest.mark.models


def install(source, folder):
    """Reelmill itself is installed afresh. Its dependencies are borrowed from this Python."""
    venv.create(folder)
    (site,) = folder.glob("lib/python*/site-packages")
    pip = [
        sys.executable,
        "-m",
        "pip",
        "--python",
        folder / "bin" / "python",
        "install",
        "-q",
        "--no-deps",
    ]
    subprocess.run([*pip, source], check=True)
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    where = [folder / "bin" / "python", "-I", "-c", "import reelmill; print(reelmill.__file__)"]
    assert Path(subprocess.check_output(where, cwd=folder, text=True)).is_relative_to(site)
    return folder / "bin" / "reelmill"


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, ROOT], check=True
    )
    return install(next(folder.glob("*.whl")), folder / "venv")


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    need_model("openai/whisper-tiny")
    need_program("redis-server")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("REELMILL_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("REELMILL_ENGINE", "transformers")
    monkeypatch.setenv("REELMILL_SPEECH_MODEL", "openai/whisper-tiny")


def run(program, *arguments, **options):
    return subprocess.run([program, "run", *arguments], capture_output=True, text=True, **options)


def test_results_come_in_input_order_with_failures_and_nothing_else(from_wheel, tmp_path):
    shutil.copy(SAMPLES / "meeting.opus", "-odd $name.opus")
    done = run(
        from_wheel, "--format", "json", "--output", "copies", "--", "-odd $name.opus", "missing.wav"
    )
    good, bad = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, "Friday" in good["text"], bad["error"]["code"]) == (
        1,
        True,
        "not_found",
    )
    assert done.stderr.splitlines() == [
        f"missing: not_found: There is no file {tmp_path}/missing.wav. "
        "Check the path, or upload the file."
    ]
    assert json.loads(Path("copies/-odd $name.json").read_text())["text"] == good["text"]


@pytest.mark.slow
def test_from_a_git_url_and_without_redis_it_runs_in_its_own_process_and_says_so(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    program = install(f"git+file://{ROOT}", tmp_path / "venv")
    done = run(program, SAMPLES / "meeting.opus", "--format", "vtt", env=os.environ | {"PATH": ""})
    assert (done.returncode, done.stdout[:6], "Friday" in done.stdout) == (0, "WEBVTT", True), (
        done.stderr
    )
    assert "No redis-server" in done.stderr


def test_a_model_that_cannot_be_loaded_is_one_clear_line(from_wheel, tmp_path):
    done = run(
        from_wheel,
        SAMPLES / "meeting.opus",
        env=os.environ | {"REELMILL_SPEECH_MODEL": str(tmp_path)},
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert "has no config.json" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill -9"])
def test_no_process_is_left_behind(from_wheel, number):
    process = psutil.Popen([from_wheel, "run", SAMPLES / "meeting.opus"], stderr=subprocess.PIPE)
    wait_until(lambda: len(process.children(recursive=True)) >= 4)
    descendants = process.children(recursive=True)
    process.send_signal(number)
    assert b"Traceback" not in process.communicate(timeout=60)[1]
    wait_until(
        lambda: all(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in descendants)
    )
