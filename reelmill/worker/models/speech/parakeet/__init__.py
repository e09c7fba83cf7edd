"""Parakeet TDT: our packed GPU path, and transformers on a CPU."""
