"""One `Store` interface for a folder and for S3, and the inputs and results that it holds."""
