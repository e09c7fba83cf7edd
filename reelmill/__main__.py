"""`python -m reelmill`."""

from reelmill.cli import main

main(prog_name="reelmill")
