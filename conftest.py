"""Makes nbval compare what is stable, run the answers to the exercises, and probe the controls."""

import itertools
import os
import re

import nbformat
from hypothesis import settings
from nbval.plugin import IPyNbCell, IPyNbFile

from tools.project import NOTEBOOK_ENVIRONMENT, NOTEBOOKS, ROOT, read_source

settings.register_profile("book", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("book")

collect_ignore = ["notebooks/homework", "notebooks/playground.ipynb"]

ANSWER_CODE = re.compile(r"```python\n(.*?)```", re.DOTALL)


def answers(notebook):
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            for answer in re.findall(r"<details>.*?</details>", cell.source, re.DOTALL):
                yield from ANSWER_CODE.findall(answer)


def pytest_collectstart(collector):
    if not isinstance(collector, IPyNbFile):
        return
    os.environ.update(NOTEBOOK_ENVIRONMENT)
    # HTML holds encoded pixels, and its plain-text twin is compared. Libraries log to stderr.
    collector.skip_compare += ("text/html", "stderr")
    collect_cells = collector.collect

    def unstored(name, source):
        return IPyNbCell.from_parent(
            collector,
            name=name,
            cell_num=-1,
            cell=nbformat.v4.new_code_cell(source),
            options={"check": False, "check_exception": False, "skip": False},
        )

    def collect():
        if os.environ.get("PRETEND_GPU"):
            yield unstored("Device", "import sys; sys.path.append('../tests'); import pretend_gpu")
        yield from collect_cells()
        extras = {f"Answer {n}": code for n, code in enumerate(answers(collector.nb), start=1)}
        if collector.path.parent == NOTEBOOKS:
            probe = read_source(ROOT / "tests/book/probe.py")
            extras["Controls"] = f"{probe}\nprobe({collector.path.stem!r}, globals())"
        yield from itertools.starmap(unstored, extras.items())

    collector.collect = collect
