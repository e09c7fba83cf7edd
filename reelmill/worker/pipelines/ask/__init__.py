"""Answering a question about a recording of any length: windows, notes, merges, answer."""
