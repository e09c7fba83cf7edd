"""Files that lie beside recordings without being any.

This only narrows a folder. A file that is named outright is always tried, by its content.
"""

from __future__ import annotations

from pathlib import PurePosixPath

_NEVER = {".json", ".jsonl", ".msgpack", ".toml", ".yaml", ".yml", ".xml", ".csv", ".tsv", ".ini"}
_NEVER |= {".db", ".log", ".pdf", ".doc", ".docx", ".xlsx", ".zip", ".m3u", ".m3u8", ".cue", ".xmp"}
_SILENT = {".txt", ".md", ".srt", ".vtt", ".jpg", ".jpeg", ".png", ".webp", ".bmp", ".thm"}


def is_sidecar(name: str, task: str) -> bool:
    """Text and still images can be asked about, but not transcribed."""
    suffix = PurePosixPath(name).suffix.lower()
    return suffix in _NEVER or (task == "transcribe" and suffix in _SILENT)
