"""Celery's own command line, with the fake engine where the real models would be loaded."""

import sys
import types

from celery.__main__ import main

from tests.fakes import fake_loader

if __name__ == "__main__":
    loading = types.SimpleNamespace(load_models=fake_loader(decoding=False))
    sys.modules["reelmill.worker.models.loading"] = loading
    main()
