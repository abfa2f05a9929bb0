"""Ties a sentence of the book to the code that checks it."""

from collections.abc import Iterator
from contextlib import contextmanager

from advhelpers._guards.progress import recording


@contextmanager
def claim(sentence: str) -> Iterator[None]:
    """Run the asserts behind a sentence. A failure stops the book's build, and not a learner."""
    try:
        yield
    except Exception as error:  # an edit can also take away a name or a class that it looks for
        if recording():
            raise AssertionError(f"The text says: {sentence}") from error
        print(f"The text says “{sentence}”, which does not hold in this run.")
