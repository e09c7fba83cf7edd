"""The fake worker, less the ledger's guard that REELMILL_TEST_WITHOUT names."""

import os

from reelmill.tasks.ledger.ledger import Ledger
from tests import fakes
from tests.tasks.ledger.rigging import SWITCHES, rewrite


def main():
    initialise = Ledger.__init__

    def unguarded(ledger, settings):
        initialise(ledger, settings)
        rewrite(ledger, SWITCHES[os.environ["REELMILL_TEST_WITHOUT"]])

    Ledger.__init__ = unguarded
    fakes.main()


if __name__ == "__main__":
    main()
