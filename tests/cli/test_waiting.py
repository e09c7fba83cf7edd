from types import SimpleNamespace

from reelmill import Client
from reelmill.cli import waiting
from tests.recordings import SAMPLES


def test_a_wait_says_once_why_no_job_has_started(settings, monkeypatch, capsys):
    monkeypatch.setattr(waiting, "NOTICE_AFTER_SECONDS", 0)
    client = Client(settings=settings)
    job = client.submit(SAMPLES / "meeting.opus")
    polls = iter([lambda: None, job.cancel, lambda: None])
    writer = SimpleNamespace(show_progress=lambda *_: next(polls)())
    ((_, result),) = waiting.wait_for_results(client, [job], writer)
    assert result.status == "cancelled"
    notice = "No job has started yet: waiting for a worker that takes transcribe jobs.\n"
    assert capsys.readouterr().err == notice
