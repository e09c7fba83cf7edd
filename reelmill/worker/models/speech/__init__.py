"""Speech models: one adapter per family."""
