"""The peer of benchmarks/queue.py: Celery with a task that does nothing, and no ledger."""

import sys

from celery import Celery


def empty(job_id):
    pass


def create_app(url, tuned):
    """`tuned` drops Celery's own record of messages in flight, as Reelmill does."""
    app = Celery("bare", broker=url)
    app.conf.update(
        broker_transport_options={"ack_emulation": not tuned},
        task_acks_late=True,
        task_ignore_result=True,
        worker_pool="threads",
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
    )
    app.task(name="empty", shared=False, lazy=False)(empty)
    return app


if __name__ == "__main__":
    url, kind, concurrency = sys.argv[1:]
    create_app(url, kind == "tuned").start(["--quiet", "worker", "--concurrency", concurrency])
