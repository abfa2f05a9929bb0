"""Self-checks for the homework, one module each: `hw1`, `hw2` and `hw3`.

What a check finds wrong, it prints in a notebook, and elsewhere raises as a `Mistake`.
"""

import os

from advhelpers.checks._rules import Mistake as Mistake


def secret_seed() -> int:
    """Return the seed of the hidden tests, which the instructor sets in ADVHELPERS_SEED."""
    return int(os.environ.get("ADVHELPERS_SEED", "1"))
