"""A user's own Celery app. Its queue and keys are its own, in a Redis that it may share."""

import os

import celery

import reelmill

app = celery.Celery("user", broker=os.environ["BROKER"], backend=os.environ["BROKER"])
app.conf.update(task_default_queue=os.environ["QUEUE"], task_send_sent_event=True)

job = reelmill.celery_task(app)
through_api = reelmill.celery_task(app, reelmill.Client(os.environ["API"]), name="through_api")


@app.task(name="echo")
def echo(value):
    return value


@app.task(name="text_of")
def text_of(result):
    assert type(result) is dict
    app.backend.client.incr(f"runs:{result['id']}")
    return result["text"]


@app.task(name="texts_of")
def texts_of(results):
    return [result["text"] for result in results]


@app.task(name="alarm")
def alarm(request, error, traceback):
    app.backend.client.set(f"alarm:{error.job_id}", error.code)
