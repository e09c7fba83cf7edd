"""Takes a forgotten job's data out of the store."""

from __future__ import annotations

import re

from reelmill.tasks.ledger.ledger import Ledger
from reelmill.tasks.ledger.records import cache_pointer_key, job_folder
from reelmill.tasks.storage.store import Store


def remove_stored(ledger: Ledger, store: Store, job_id: str) -> None:
    """Safe to repeat. A deleted job takes its recording's memory along; an expired one does not."""
    memory = ledger.cache_folder_to_remove(job_id)
    if memory == "":
        pointer = store.get(cache_pointer_key(job_id)) or b""
        if re.fullmatch(rb"memory/[0-9a-f]{32}/", pointer):
            # The pointer is about to go, and a running attempt may yet add to that folder.
            ledger.record_cache_folder(job_id, memory := pointer.decode())
    if memory:
        store.delete(memory)
    store.delete(job_folder(job_id))
