"""Bytes to timed speech windows, frames and lines of text. Only `gpu/` imports torch."""
