"""The Python clients, their two transports (Redis and HTTP), and the Celery canvas task."""
