"""Rules that every stored notebook keeps."""

import ast
import json
import re

import nbformat
import pytest

from tools.book.generated import is_setup, readme_with_badge
from tools.book.pairs import all_pairs
from tools.project import BOOK, ROOT

EVERY_PAIR = pytest.mark.parametrize("pair", all_pairs(), ids=lambda pair: pair.name)
CHAPTERS = [pair for pair in all_pairs() if "/" not in pair.name]


@EVERY_PAIR
def test_in_sync(pair):
    assert not pair.problems(), "Run `make notebooks`."


def test_the_badge_follows_the_address():
    assert (ROOT / "README.md").read_text("utf-8") == readme_with_badge()


@EVERY_PAIR
def test_fit_to_publish(pair):
    notebook = pair.read_notebook()
    nbformat.validate(notebook)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert is_setup(code[0])
    stored = json.dumps(notebook)
    for unwanted in ("vnd.jupyter.widget", "site-packages", '"stderr"', "nbval-"):
        assert unwanted not in stored
    for cell in code:
        if any("image/png" in output.get("data", {}) for output in cell.outputs):
            assert cell.metadata.get("alt"), f'Add :alt: "…" to this cell:\n{cell.source}'
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    assert not re.search(r"```\{|:::|\{\w[\w:]*\}`", prose), "MyST shows raw in Colab."


@pytest.mark.parametrize("pair", CHAPTERS, ids=lambda pair: pair.name)
def test_a_chapter_has_a_control_exercises_and_known_papers(pair):
    text = pair.text_path.read_text("utf-8")
    controls, answers = text.count("widgets.control("), text.count("<summary>Answer</summary>")
    assert controls, "Add a control."
    if pair.name != "index":
        assert answers >= 3, "Add exercises with answers."
        listed = f"({pair.name}.ipynb)" in (BOOK / "index.md").read_text("utf-8")
        assert listed, "Add a row to the table in book/index.md."
    bibliography = (BOOK / "references.bib").read_text("utf-8")
    missing = [p for p in re.findall(r"arxiv.org/abs/\d+\.\d+", text) if p not in bibliography]
    assert not missing, "Add these to book/references.bib."


def words(text):
    return " ".join(re.sub(r"[*`]|\[|\]\([^)]*\)", "", text).split())


@pytest.mark.parametrize("pair", CHAPTERS, ids=lambda pair: pair.name)
def test_each_assert_stands_behind_a_sentence_of_the_text(pair):
    cells = pair.read_text().cells
    prose = words("\n".join(cell.source for cell in cells if cell.cell_type == "markdown"))
    code = [cell.source for cell in cells if cell.cell_type == "code" and not is_setup(cell)]
    sentences = []
    for statement in ast.parse("\n".join(code)).body:
        if ast.unparse(statement).startswith("with claim("):
            sentences.append(statement.items[0].context_expr.args[0].value)
            assert "assert " in ast.unparse(statement)
        else:
            assert not any(isinstance(node, ast.Assert) for node in ast.walk(statement))
    assert sentences
    assert [sentence for sentence in sentences if sentence not in prose] == []


@EVERY_PAIR
def test_a_notebook_asks_for_tensorflow_only_if_it_uses_it(pair):
    setup, *code = (cell for cell in pair.read_text().cells if cell.cell_type == "code")
    used = any(re.search(r"(?m)^import (keras|tensorflow)", cell.source) for cell in code)
    assert ("tensorflow" in setup.source) == used


@pytest.mark.parametrize("pair", CHAPTERS, ids=lambda pair: pair.name)
def test_a_chapter_in_pytorch_uses_the_gpu(pair):
    text = pair.text_path.read_text("utf-8")
    assert ("models.on_gpu(" in text) == ("import tensorflow" not in text)
