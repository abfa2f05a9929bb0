"""Sync each pair, and run those that are out of date: python -m tools.book.notebooks [CHAPTER]

With CHAPTER (any part of a name), only the matching pairs are synced, and they always run.
"""

import copy
import os
import sys
import time

from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from nbformat import NotebookNode

from tools.book.generated import readme_with_badge
from tools.book.pairs import Pair, all_pairs, state
from tools.book.templates import write_templates
from tools.project import NOTEBOOK_ENVIRONMENT, ROOT, BookError


def execute(pair: Pair, notebook: NotebookNode) -> None:
    on_disk, language = pair.notebook_path.read_bytes(), notebook.metadata.language_info
    before = pair.run_digest(untouched := copy.deepcopy(notebook))
    client = NotebookClient(
        notebook,
        timeout=600,
        record_timing=False,
        store_widget_state=False,
        coalesce_streams=True,
        # Keeps TensorFlow's C++ log lines out of the outputs.
        extra_arguments=["--IPKernelApp.capture_fd_output=False", "--log-level=ERROR"],
    )
    client.execute(cwd=pair.notebook_path.parent, env=os.environ | NOTEBOOK_ENVIRONMENT)
    if pair.notebook_path.read_bytes() != on_disk or pair.run_digest(untouched) != before:
        raise BookError(f"{pair.name}: it, or the package, was saved while it ran. Sync again.")
    notebook.metadata.language_info = language
    state(notebook).run = pair.run_digest(notebook)
    pair.write_notebook(notebook)


def main(chapter: str = "") -> None:
    pairs = [pair for pair in all_pairs() if chapter in pair.name]
    if not pairs:
        sys.exit(f"No chapter has {chapter!r} in its name.")
    failures = []
    for pair in pairs:
        try:
            notebook = pair.sync()
            if chapter or state(notebook).run != pair.run_digest(notebook):
                started = time.monotonic()
                execute(pair, notebook)
                print(f"{pair.name}: ran in {time.monotonic() - started:.0f} s", flush=True)
        except BookError as error:
            failures.append(str(error))
        except CellExecutionError as error:
            failures.append(f"{pair.name}: {error}")
    (ROOT / "README.md").write_text(readme_with_badge(), "utf-8")
    if failures := failures or write_templates():
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main(*sys.argv[1:])
