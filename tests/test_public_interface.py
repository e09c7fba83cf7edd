"""A program written against commit 073180b keeps working. The interface may grow, never shrink."""

import json
import subprocess
import sys

import pytest

from tests.needs import ROOT
from tests.public_interface import collect, parameters

RECORDED = json.loads((ROOT / "tests/golden/interface_073180b.json").read_text())


@pytest.fixture(scope="module")
def current(redis_server, tmp_path_factory):
    return collect(redis_server.url, tmp_path_factory.mktemp("home"))


def accepts_the_same_calls(old, new):
    """Old parameters keep their kind, default and position, and new ones are optional."""

    def positional(described):
        return [each for each in described if each.startswith("positional")]

    def with_recorded_spelling(each):  # a required parameter may gain a default
        required = each.partition("=")[0]
        return required if required in old else each

    new = [with_recorded_spelling(each) for each in new]
    return (
        set(old) <= set(new)
        and positional(new)[: len(positional(old))] == positional(old)
        and all("=" in each or each.startswith("var_") for each in set(new) - set(old))
    )


@pytest.mark.parametrize("section", sorted(RECORDED.keys() - {"signatures"}))
def test_nothing_recorded_is_gone(current, section):
    gone = [fact for fact in RECORDED[section] if fact not in current[section]]
    assert not gone, "\n".join(["these are gone:", *gone])


def test_every_recorded_call_is_still_accepted(current):
    now = current["signatures"]
    broken = [
        f"{path}\n  was {old}\n  is  {now.get(path)}"
        for path, old in RECORDED["signatures"].items()
        if path not in now or not accepts_the_same_calls(old, now[path])
    ]
    assert not broken, "\n".join(broken)


@pytest.mark.parametrize(
    ("changed", "compatible"),
    [
        (lambda a, b=1, new=0, *, newer=0, c=2, **more: None, True),
        (lambda a=0, b=1, *, c=2: None, True),
        (lambda a, new=0, b=1, *, c=2: None, False),
        (lambda a, b=1, *, c=2, new: None, False),
        (lambda a, b=0, *, c=2: None, False),
        (lambda a, *, b=1, c=2: None, False),
        (lambda renamed, b=1, *, c=2: None, False),
        (lambda a, b=1: None, False),
    ],
)
def test_only_optional_additions_count_as_compatible(changed, compatible):
    old = parameters(lambda a, b=1, *, c=2: None)
    assert accepts_the_same_calls(old, parameters(changed)) is compatible


def test_a_failure_in_a_celery_backend_is_rebuilt_as_task_failed():
    """Celery imports nothing here: the stored module must be loaded once the task is registered."""
    stored = {
        "exc_module": "reelmill.tasks.canvas",
        "exc_type": "TaskFailed",
        "exc_message": ["id", "unreadable_media", "This is no recording."],
    }
    program = f"""
import celery, reelmill
app = celery.Celery(broker="memory://", backend="cache+memory://")
reelmill.celery_task(app)
error = app.backend.exception_to_python({stored!r})
assert type(error) is reelmill.TaskFailed, type(error).__mro__
assert [error.job_id, error.code, error.message] == {stored["exc_message"]!r}
"""
    # A new process, because in this one other tests have imported the old path.
    run = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
