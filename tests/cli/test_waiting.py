from types import SimpleNamespace

from reelmill import Client
from reelmill.cli import waiting
from tests.recordings import SAMPLES


def test_a_wait_says_once_that_no_job_has_started(settings, monkeypatch, capsys):
    monkeypatch.setattr(waiting, "NOTICE_AFTER_SECONDS", 0)
    client = Client(settings=settings)
    job = client.submit(SAMPLES / "meeting.opus")
    polls = iter([lambda: None, job.cancel, lambda: None])
    writer = SimpleNamespace(show_progress=lambda *_: next(polls)())
    ((_, result),) = waiting.wait_for_results(client, [job], writer)
    assert result.status == "cancelled"
    assert capsys.readouterr().err == waiting.NOTICE + "\n"
