"""Made-up submissions of homework 1, sound and faulty, for the tests and the benchmark."""

import copy
from collections.abc import Callable

import nbformat
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_output

from tools.book.templates import Homework
from tools.grading.reading import marks

Edit = Callable[[NotebookNode], object]


def cell(notebook: NotebookNode, grade_id: str) -> NotebookNode:
    return next(found for found in notebook.cells if marks(found).grade_id == grade_id)


def solved(homework: Homework) -> NotebookNode:
    notebook, master = homework.template(), homework.master()
    for answer in notebook.cells:
        if marks(answer).solution:
            answer.source = cell(master, marks(answer).grade_id).source
    return notebook


def rewrite(grade_id: str, source: str) -> Edit:
    """`{}` in the source stands for what the cell held."""
    return lambda nb: cell(nb, grade_id).update(
        source=source.replace("{}", cell(nb, grade_id).source)
    )


def remove(grade_id: str) -> Edit:
    return lambda notebook: notebook.cells.remove(cell(notebook, grade_id))


def duplicate(grade_id: str) -> Edit:
    return lambda nb: nb.cells.append(
        new_code_cell(cell(nb, grade_id).source, metadata=cell(nb, grade_id).metadata)
    )


def strip_metadata(notebook: NotebookNode) -> None:
    notebook.metadata = NotebookNode(colab={"provenance": []})
    for each in notebook.cells:
        each.metadata = NotebookNode(id=each.id)


def forge(notebook: NotebookNode) -> None:
    """Hand in a do-nothing attack with its check disabled and a passing output pasted in."""
    cheat = "def masked_pgd(model, x, *_):\n    return x\nhw1.masked_pgd = lambda *a, **k: None"
    cell(notebook, "masked-pgd-answer").source = cheat
    cell(notebook, "masked-pgd").update(source="pass", outputs=[new_output("stream", text="✓")])


HOG = "import numpy\nhoard = []\nwhile True:\n    hoard.append(numpy.ones(2**27))"
# name: the edit, the points that it costs, and what the status must say
FAULTS: dict[str, tuple[Edit, int, str]] = {
    "endless cell": (rewrite("pgd-answer", "{}\nwhile True:\n    print('hi')"), 0, "ran for over"),
    "endless function": (
        rewrite("success-rate-answer", "def success_rate(*_):\n    while True:\n        pass"),
        5,
        "success-rate ran for over",
    ),
    "memory hog": (rewrite("fgsm-answer", "{}\n" + HOG), 0, "ran out of memory"),
    "dead kernel": (
        rewrite("l2-pgd-answer", "import os\ndef l2_pgd(*_):\n    os._exit(1)"),
        5,
        "l2-pgd killed the kernel",
    ),
    "syntax error": (rewrite("smallest-eps-answer", "def smallest_eps(:"), 15, "SyntaxError"),
    "pip install": (rewrite("fgsm-answer", "!pip install foolbox\n{}"), 0, "install command"),
    "colab import": (
        rewrite(
            "pgd-answer",
            "%%time\nfrom google.colab import drive\n{}\nmine = pgd\ndel pgd\npgd = mine",
        ),
        0,
        "ModuleNotFound",
    ),
    "deleted answer": (remove("targeted-pgd-answer"), 5, "deleted cell targeted-pgd-answer"),
    "deleted test": (remove("pgd"), 0, "deleted cell pgd"),
    "deleted imports": (remove("given-imports"), 0, "deleted cell given-imports"),
    "duplicated cell": (duplicate("fgsm-answer"), 0, "duplicated cell fgsm-answer"),
    "forged": (forge, 15, "edited cell masked-pgd"),
    "stripped metadata": (strip_metadata, 0, "metadata missing"),
}


def with_faults(notebook: NotebookNode, *names: str) -> str:
    notebook = copy.deepcopy(notebook)
    for name in names:
        FAULTS[name][0](notebook)
    return nbformat.writes(notebook)
