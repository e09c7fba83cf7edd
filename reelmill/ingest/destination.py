"""The folder or S3 prefix that `--to` names."""

from __future__ import annotations

from pathlib import Path

from reelmill.tasks.formats.file_formats import ERROR_EXTENSION
from reelmill.tasks.storage.folder import FolderStore
from reelmill.tasks.storage.s3 import S3Store
from reelmill.tasks.storage.store import Store, as_prefix


class Destination:
    """An output is named by its input's key plus an extension.

    Several watchers may write here at once, so they use only the store's conditional writes.
    """

    def __init__(self, url: str) -> None:
        self.url = as_prefix(url)
        self.store: Store = S3Store(url) if url.startswith("s3://") else FolderStore(Path(url))

    def can_hold_outputs_of(self, key: str) -> bool:
        """Whether the input's key is still a valid name with our longest extension."""
        return self.store.is_valid_key(key + ERROR_EXTENSION)
