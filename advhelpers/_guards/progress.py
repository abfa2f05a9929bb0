"""Progress bars for a learner, which the recorded book leaves out."""

import os
import sys
from collections.abc import Iterable
from typing import Any

from advhelpers._guards.arguments import checker, count, rule


def recording() -> bool:
    return bool(os.environ.get("ADVHELPERS_RECORD"))


@checker(items=rule("a list or a range", lambda items: isinstance(items, Iterable)), total=count)
def progress(items: Iterable[Any], label: str, total: int | None = None) -> Iterable[Any]:
    """Iterate with a progress bar, which is left out of the recorded book."""
    from tqdm import tqdm  # as text: a widget would leave an error behind in a saved notebook

    file = sys.stdout if "ipykernel" in sys.modules else sys.stderr
    return items if recording() else tqdm(items, label, total, leave=False, file=file)
