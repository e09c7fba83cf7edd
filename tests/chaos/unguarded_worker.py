"""The fake worker without one guard of the ledger, which REELMILL_TEST_WITHOUT names."""

import os

from reelmill.tasks.ledger.ledger import Ledger
from tests import fakes
from tests.tasks.ledger.instrumented import GUARD_REMOVALS, patch_scripts


def main():
    initialise = Ledger.__init__

    def unguarded(ledger, settings):
        initialise(ledger, settings)
        patch_scripts(ledger, GUARD_REMOVALS[os.environ["REELMILL_TEST_WITHOUT"]])

    Ledger.__init__ = unguarded
    fakes.main()


if __name__ == "__main__":
    main()
