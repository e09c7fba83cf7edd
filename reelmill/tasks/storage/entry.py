"""What a store reports about one file or object."""

from typing import NamedTuple


class Entry(NamedTuple):
    key: str
    size: int  # bytes
    modified: float  # seconds since the epoch
    fingerprint: str  # changes with each upload: <size>:<mtime in ns>, or <ETag>@<LastModified>
    etag: str  # what a conditional write compares: <inode>:<mtime in ns>, or S3's ETag
    version_id: str | None = None  # S3's VersionId. `stat` reports it, and a listing does not.
