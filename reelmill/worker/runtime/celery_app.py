"""The Celery app. Its threads only claim a job and wait for it; the dispatcher does the work."""

from __future__ import annotations

import gc
import logging
import os
import signal
import socket
import warnings
from typing import Any, get_args

from celery import Celery, bootsteps, signals
from celery.exceptions import SecurityWarning
from kombu import Queue, serialization

from reelmill import codec
from reelmill.tasks.errors import ReelmillError
from reelmill.tasks.logs import configure_logging
from reelmill.tasks.settings import Settings
from reelmill.tasks.spec import Task
from reelmill.worker.pipelines.pipeline import ModelLoader
from reelmill.worker.runtime.dispatcher import Dispatcher

log = logging.getLogger(__name__)

# lua/prelude.lua writes messages with these names.
TASK_NAME = "reelmill.work"
CONTENT_TYPE = "application/x-reelmill-msgpack"
BY_HARDWARE = -1  # a concurrency that `start` replaces once it knows the hardware


def create_app(settings: Settings, load_models: ModelLoader | None = None) -> Celery:
    """The app is not made current, so no other Celery app in the process changes."""
    serialization.register("reelmill", codec.encode, codec.decode, CONTENT_TYPE, "binary")
    warnings.filterwarnings("ignore", category=SecurityWarning)  # root is a risk with pickle only
    app = Celery("reelmill", set_as_current=False)
    broker = settings.redis_url.replace("unix://", "redis+socket://", 1)
    app.conf.update(
        # CELERY_BROKER_URL overrides `broker_url`, but not these two.
        broker_read_url=broker,
        broker_write_url=broker,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_transport_options={
            "global_keyprefix": f"{settings.namespace}:",
            "priority_steps": [0, 1, 2, 3],
            "sep": ":",
            "ack_emulation": False,  # the ledger finds lost messages
            "interval_start": 0.2,
            "interval_step": 0,
            "interval_max": 0.2,
        },
        accept_content=[CONTENT_TYPE],
        task_serializer="reelmill",
        task_queues=[Queue(f"reelmill.{task}") for task in settings.tasks.split(",")],
        task_default_queue=f"reelmill.{settings.tasks.split(',')[0]}",
        task_acks_late=True,
        task_ignore_result=True,
        worker_consumer="reelmill.worker.runtime.reconnecting_consumer:ReconnectingConsumer",
        worker_pool="threads",
        worker_concurrency=settings.concurrency or BY_HARDWARE,
        worker_prefetch_multiplier=1,
        worker_enable_prefetch_count_reduction=False,
        worker_enable_remote_control=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_redirect_stdouts=False,
    )
    life = _Life(app, settings, load_models)

    @app.task(name=TASK_NAME, shared=False, lazy=False)
    def work(job_id: str) -> None:
        life.work(job_id)

    signals.worker_init.connect(life.start, weak=False)
    signals.worker_shutting_down.connect(life.drain, weak=False)

    class Lifetime(bootsteps.StartStopStep):
        def stop(self, worker: Any) -> None:
            life.drain()

        terminate = stop

    app.steps["worker"].add(Lifetime)
    signals.worker_shutdown.connect(life.stop, weak=False)
    return app


class _Life:
    """Ties the dispatcher to the life of this app's worker. Celery's signals are process-wide."""

    def __init__(self, app: Celery, settings: Settings, load_models: ModelLoader | None) -> None:
        self._app, self._settings, self._load_models = app, settings, load_models
        self._dispatcher: Dispatcher | None = None

    def start(self, sender: Any, **_: Any) -> None:
        """Celery would swallow any exception but `SystemExit`, and go on to take jobs."""
        if sender.app is not self._app:
            return
        # Celery's own default is WARNING too, so `--loglevel info` shows each job.
        configure_logging(sender.loglevel)
        signals.setup_logging.connect(lambda **_: None, weak=False)
        queues = self._app.amqp.queues.consume_from  # `-Q` may have narrowed them
        tasks = {task for task in get_args(Task) if f"reelmill.{task}" in queues}
        name = f"{socket.gethostname()}:{os.getpid()}"
        try:
            if "thread" not in str(sender.pool_cls):
                raise ReelmillError("it needs Celery's thread pool: leave out --pool")
            if len(tasks) < len(queues):
                raise ReelmillError("-Q takes reelmill.transcribe, reelmill.ask or both")
            self._dispatcher = Dispatcher(self._settings, name, self._give_up)
            hardware = self._dispatcher.start(tasks, self._load_models)
        except Exception as error:
            if not isinstance(error, ReelmillError):
                log.exception("worker.start_failed")
            raise SystemExit(f"Error: the worker cannot start: {error}") from None
        if sender.concurrency == BY_HARDWARE:
            sender.concurrency = hardware.jobs
        _calm_the_collector()
        log.info("worker.ready", extra={"tasks": sorted(tasks), "jobs": sender.concurrency})

    def work(self, job_id: str) -> None:
        assert self._dispatcher
        self._dispatcher.work(job_id)

    def drain(self, **_: Any) -> None:
        if self._dispatcher:
            self._dispatcher.drain()

    def stop(self, sender: Any, **_: Any) -> None:
        if self._dispatcher and sender.app is self._app:
            self._dispatcher.close()
            gc.unfreeze()  # or Triton reports its frozen objects as leaks at exit
            if self._dispatcher.broken:
                raise SystemExit(f"Error: {self._dispatcher.broken}")

    def _give_up(self) -> None:
        os.kill(os.getpid(), signal.SIGTERM)


def _calm_the_collector() -> None:
    """By default it keeps scanning the loaded modules, and the objects of every job in flight."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(10_000, 3, 3)
