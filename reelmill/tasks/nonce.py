"""Names that must be unique, but need not be secret."""

import os
import random

_random = random.Random()  # of its own, so that nobody seeds it
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random.seed)


def nonce() -> str:
    """Asks the system for nothing, which would hand the interpreter to another thread."""
    return _random.randbytes(8).hex()
