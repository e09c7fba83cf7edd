"""Keeps the import paths of earlier releases working.

Importing an old path returns a module that holds everything in the new one, plus the old names of
what was renamed. Nothing is loaded until then.
"""

from __future__ import annotations

import importlib
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {
    "reelmill.tasks.async_client": "reelmill.client.async_client",
    "reelmill.tasks.canvas": "reelmill.client.canvas",
    "reelmill.tasks.client": "reelmill.client.sync_client",
    "reelmill.tasks.order": "reelmill.tasks.ledger.records",
}
RENAMED = {
    "HttpLink": "HttpTransport",
    "Link": "Transport",
    "Order": "JobDefinition",
    "Record": "JobRecord",
    "RedisLink": "RedisTransport",
    "open_link": "open_transport",
}


class OldPathImporter:
    """The finder, for `sys.meta_path`, and the loader of the paths in `MOVED`."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """None asks for an ordinary empty module."""

    def exec_module(self, module: ModuleType) -> None:
        current = vars(importlib.import_module(MOVED[module.__name__]))
        names = {name: value for name, value in current.items() if not name.startswith("__")}
        old_names = {old: names[new] for old, new in RENAMED.items() if new in names}
        vars(module).update(names | old_names)
