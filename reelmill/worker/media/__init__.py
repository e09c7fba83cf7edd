"""Bytes to timed speech windows, frames and lines of text. Nothing here imports torch."""
