"""A result as text, JSON, subtitles or shards."""
