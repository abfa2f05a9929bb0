"""Check the notebooks that have not passed as they now stand: python -m tools.book.quick

With --passed, only note that all have, as `make test` does once it succeeds.
"""

import subprocess
import sys
from pathlib import Path

from tools.book.pairs import Pair, all_pairs, cells_digest, digest, write_atomically
from tools.project import ROOT, read_source

RULES = "tests/book/test_book.py", "tests/book/test_listings.py"
# How a notebook is judged, and with which libraries.
JUDGES = "conftest.py", "tests/nbval-sanitize.cfg", "tests/book/probe.py", "constraints.txt"


def fingerprint(pair: Pair) -> str:
    notebook = pair.read_notebook()
    judges = [read_source(ROOT / name) for name in JUDGES]
    return digest([cells_digest(notebook), pair.run_digest(notebook), judges])


def record(pair: Pair) -> Path:
    return pair.root / "_build" / "passed" / pair.name


def unchecked(pairs: list[Pair]) -> list[Pair]:
    return [p for p in pairs if not record(p).exists() or record(p).read_text() != fingerprint(p)]


def pytest(*arguments: object) -> None:
    command = [sys.executable, "-m", "pytest", "-q", *map(str, arguments)]
    if status := subprocess.run(command, cwd=ROOT).returncode:
        sys.exit(status)


def main(have_passed: bool) -> None:
    if not have_passed:
        pytest(*RULES)
    for pair in unchecked(all_pairs()):
        tested = fingerprint(pair)
        if not have_passed:
            pytest("--nbval", pair.notebook_path)
        write_atomically(record(pair), tested)


if __name__ == "__main__":
    main("--passed" in sys.argv)
