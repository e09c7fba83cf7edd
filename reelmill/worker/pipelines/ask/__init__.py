"""Answers a question about a recording of any length. Start at `Answerer.run` in answerer.py."""
