"""Speech windows to a timed transcript."""
