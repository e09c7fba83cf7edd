"""One adapter per model family: its encoder and its prompt."""
