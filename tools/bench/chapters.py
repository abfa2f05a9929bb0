"""Every notebook cell by cell, and every live control, as a learner runs them."""

import os
from datetime import datetime
from functools import partial

import nbformat
from nbclient import NotebookClient
from nbformat import NotebookNode

from tools.bench.timing import heading, once, row
from tools.book.pairs import all_pairs

# Runs in the notebook's kernel, after its last cell.
MOVE_EVERY_CONTROL = """
import time
from advhelpers.widgets import Control

moves = [0.0]
for control in [shown for shown in Out.values() if isinstance(shown, Control)]:
    for field in control.fields.values():
        start = field.index
        for index in [*range(len(field.options)), start]:
            started = time.perf_counter()
            field.index = index
            control.refresh()  # a kernel puts it off until the cell is done
            moves.append(time.perf_counter() - started)
max(moves)
"""


def seconds(cell: NotebookNode) -> float:
    stamps = cell.metadata.execution
    start, end = (stamps[key] for key in ("iopub.execute_input", "shell.execute_reply"))
    return (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()


def chapters() -> None:
    heading("Notebooks", "", "Seconds", "Slowest cell, s", "Its number", "Slowest move, ms")
    for pair in all_pairs():
        notebook = pair.read_notebook()
        cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
        notebook.cells.append(probe := nbformat.v4.new_code_cell(MOVE_EVERY_CONTROL))
        client = NotebookClient(notebook, timeout=600, extra_arguments=["--log-level=ERROR"])
        live = os.environ | {"ADVHELPERS_RECORD": ""}
        timing = once(partial(client.execute, cwd=pair.notebook_path.parent, env=live))
        slowest, move = max(cells, key=seconds), float(probe.outputs[-1].data["text/plain"])
        times = f"{timing.seconds - seconds(probe):.0f}", f"{seconds(slowest):.0f}"
        row([pair.name, *times, slowest.execution_count, f"{1000 * move:.0f}" if move else ""])
