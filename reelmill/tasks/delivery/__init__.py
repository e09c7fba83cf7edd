"""What is sent when a job ends: copies to `output`, webhooks and Celery replies."""
