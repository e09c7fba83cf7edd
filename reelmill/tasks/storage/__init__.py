"""Stores in a folder or on S3, and the pinning, listing and removal of what they hold."""
