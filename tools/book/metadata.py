"""Which metadata is the author's, and must cross between the two sides of a pair."""

import json
from typing import Any

import nbformat
from nbformat import NotebookNode

from tools.book.generated import is_setup

FOLDED_TAGS = {"hide-input", "remove-input", "remove-cell"}
KERNEL = {"display_name": "Python 3", "language": "python", "name": "python3"}
# Made afresh by `fold_and_describe`.
DERIVED = {"jupyter", "cellView", "mystnb"}
# What JupyterLab, Colab and VS Code note while a notebook is used.
CELL_TRACES = {"collapsed", "scrolled", "trusted", "execution", "ExecuteTime", "vscode"}
CELL_TRACES |= {"id", "outputId", "colab", "executionInfo"}
NOTEBOOK_TRACES = {"kernelspec", "language_info", "jupytext", "book", "widgets", "vscode"}
# JupyterLab adds these to any cell whose properties are looked at.
DEFAULTS = {"editable": True, "slideshow": {"slide_type": ""}, "tags": []}


def authored(part: NotebookNode) -> dict[str, Any]:
    """Return what the author set on a cell, or on a whole notebook."""
    traces = NOTEBOOK_TRACES if "cells" in part else CELL_TRACES | DERIVED
    kept = {
        key: value
        for key, value in part.metadata.items()
        if key not in traces and (key not in DEFAULTS or value != DEFAULTS[key])
    }
    return nbformat.from_dict(json.loads(json.dumps(kept, default=str)))  # YAML also has dates


def fold_and_describe(cell: NotebookNode) -> None:
    """Translate the author's tags and alt text for JupyterLab, Colab and the site."""
    if FOLDED_TAGS & set(cell.metadata.get("tags", [])):
        cell.metadata.update(jupyter={"source_hidden": True}, cellView="form")
    if "alt" in cell.metadata:
        cell.metadata.mystnb = {"image": {"alt": cell.metadata.alt, "width": "520px"}}
    if is_setup(cell):
        cell.metadata.mystnb = {"code_prompt_show": "Show setup", "code_prompt_hide": "Hide setup"}
