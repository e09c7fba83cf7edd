"""Vision-language models: one adapter per family."""
