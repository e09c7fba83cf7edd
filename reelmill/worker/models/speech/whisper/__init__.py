"""Whisper: the speech model, our encoder for it, and language identification."""
