"""The drop folder: each version of each file becomes one job, and its outputs come back."""
