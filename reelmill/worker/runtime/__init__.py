"""What runs jobs: the Celery app, claiming, leases and housekeeping."""
