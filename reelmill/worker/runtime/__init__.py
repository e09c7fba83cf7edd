"""Everything around the pipeline: taking jobs from Redis, and recording how they end.

Start at job_runner.py, which claims a job, runs it, and stores and commits its result.
"""
