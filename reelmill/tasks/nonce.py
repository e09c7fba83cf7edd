"""Random names that must be unique, but need not be secret."""

import os
import random

_random = random.Random()  # not the global generator, which other code may seed
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random.seed)


def nonce() -> str:
    """Faster than `secrets` among many threads: it makes no system call, and so keeps the GIL."""
    return _random.randbytes(8).hex()
