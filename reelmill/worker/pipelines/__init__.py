"""A job's stages from its input to its result: `transcribe` and `ask`."""
