"""The drop folder: each version of each file becomes one job, whose outputs go to a destination."""
