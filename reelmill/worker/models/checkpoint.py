"""A model's files, from the Hugging Face hub or from a folder."""

from __future__ import annotations

import contextlib
import functools
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from safetensors import SafetensorError, safe_open

from reelmill.tasks.errors import ReelmillError
from reelmill.worker.keeping import digest

_FILES = ["*.json", "*.jinja", "merges.txt", "model.safetensors", "model-*.safetensors"]


class ModelError(ReelmillError):
    """A model cannot be found or used."""


class Checkpoint:
    def __init__(self, name: str, folder: Path, revision: str) -> None:
        self.name, self.folder, self.revision = name, folder, revision

    @classmethod
    def find(cls, name: str) -> Checkpoint:
        """`name` is a folder, or a hub name with an optional `@revision`. A cached copy is used."""
        if (folder := Path(name).expanduser()).is_dir():
            files = [(p.name, p.stat().st_size, p.stat().st_mtime_ns) for p in folder.glob("*.*")]
            return cls(name, folder.absolute(), digest(sorted(files)))._checked()
        repository, _, revision = name.partition("@")
        download = functools.partial(
            huggingface_hub.snapshot_download,
            repository,
            revision=revision or None,
            allow_patterns=_FILES,
        )
        with contextlib.suppress(Exception):  # not cached, or only in part
            folder = Path(download(local_files_only=True))
            return cls(name, folder, folder.name)._checked()
        try:
            folder = Path(download())
        except Exception as error:
            reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
            raise ModelError(
                f"{name} is neither a folder nor a model that the hub gives: {reason}"
            ) from None
        return cls(name, folder, folder.name)._checked()

    def json(self, file: str) -> dict[str, Any]:
        """Empty when the model has no such file."""
        try:
            return dict(json.loads((self.folder / file).read_bytes()))
        except FileNotFoundError:
            return {}
        except ValueError as error:
            raise ModelError(f"{self.name} has a damaged {file}: {error}") from None

    @functools.cached_property
    def config(self) -> Any:
        from transformers import AutoConfig

        return AutoConfig.from_pretrained(self.folder)

    @property
    def shards(self) -> list[Path]:
        names = set(self.json("model.safetensors.index.json").get("weight_map", {}).values())
        return [self.folder / name for name in sorted(names or ["model.safetensors"])]

    def parameters(self, *prefixes: str) -> int:
        """How many weights have keys that start so. Reads only the headers."""
        return sum(
            math.prod(file.get_slice(key).get_shape())
            for file, key in self._keys()
            if key.startswith(prefixes)
        )

    def tensors(self, *prefixes: str) -> Iterator[tuple[str, torch.Tensor]]:
        """The weights whose keys start so, without that prefix. No others are read."""
        for file, key in self._keys():
            if prefix := next((each for each in prefixes if key.startswith(each)), None):
                yield key.removeprefix(prefix), file.get_tensor(key)

    def _keys(self) -> Iterator[tuple[Any, str]]:
        for shard in self.shards:
            try:
                with safe_open(shard, "pt") as file:
                    yield from ((file, key) for key in file.keys())  # noqa: SIM118 - not a dict
            except SafetensorError as error:
                raise ModelError(f"{self.name} has a damaged {shard.name}: {error}") from None

    def _checked(self) -> Checkpoint:
        for path in [self.folder / "config.json", *self.shards]:
            if not path.exists():
                raise ModelError(f"{self.name} has no {path.name}")
        if not any((self.folder / name).exists() for name in ("tokenizer.json", "vocab.json")):
            raise ModelError(f"{self.name} has no tokenizer.json")
        return self
