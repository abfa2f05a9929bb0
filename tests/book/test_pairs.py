import os
import shutil

import nbformat
import pytest

from tools.book import quick
from tools.book.generated import readme_with_badge
from tools.book.pairs import Pair, state
from tools.book.templates import write_templates
from tools.project import ROOT, BookError

CHAPTER = """# Title

Prose.

```{code-cell} ipython3
:tags: [setup]

```

```{code-cell} ipython3
:quote: attacks.sign_step

```

```{code-cell} ipython3
from advhelpers import models
print(1)
```
"""


def edit(path, old, new):
    content = path.read_text()
    assert old in content
    path.write_text(content.replace(old, new))


def contents(pair):
    return pair.text_path.read_text(), pair.notebook_path.read_text()


@pytest.fixture
def pair(tmp_path):
    (tmp_path / "book").mkdir()
    shutil.copytree(ROOT / "advhelpers", tmp_path / "advhelpers")
    (tmp_path / "_config.yml").write_text('repository: {url: "", branch: main}')
    (tmp_path / "README.md").write_text("<!-- badge -->\n<!-- /badge -->")
    pair = Pair("sample", tmp_path)
    pair.text_path.write_text(CHAPTER)
    notebook = pair.sync()
    notebook.cells[-1].outputs = [nbformat.v4.new_output("stream", text="1\n")]
    state(notebook).run = pair.run_digest(notebook)
    pair.write_notebook(notebook)
    assert not pair.problems()
    return pair


@pytest.mark.parametrize("side", ["text_path", "notebook_path"])
def test_an_edit_crosses_over_even_from_the_older_file(pair, side):
    edit(getattr(pair, side), "Prose.", "Better prose.")
    os.utime(getattr(pair, side), (0, 0))
    assert pair.problems() == ["the two sides differ"]
    notebook = pair.sync()
    assert all("Better prose." in content for content in contents(pair))
    assert notebook.cells[-1].outputs[0].text == "1\n"
    assert not pair.problems()


def test_edits_on_both_sides_change_nothing(pair):
    edit(pair.text_path, "Prose.", "Mine.")
    edit(pair.notebook_path, "print(1)", "print(2)")
    before = contents(pair)
    with pytest.raises(BookError, match="both edited"):
        pair.sync()
    assert contents(pair) == before


@pytest.mark.parametrize("side", ["text_path", "notebook_path"])
def test_an_edit_to_a_quoted_cell_is_not_overwritten(pair, side):
    edit(getattr(pair, side), "x + eps", "x - eps")
    before = contents(pair)
    with pytest.raises(BookError, match=r"attacks\.sign_step"):
        pair.sync()
    assert contents(pair) == before


def test_a_quoted_cell_follows_the_package(pair):
    edit(pair.root / "advhelpers/attacks.py", "x + eps * gradient", "x + 1 * eps * gradient")
    assert pair.problems() == ["a quoted or setup cell differs from its source"]
    pair.sync()
    assert all("1 * eps" in content for content in contents(pair))
    assert pair.problems() == ["its outputs are out of date"]


def test_what_the_other_side_cannot_hold_is_refused(pair):
    edit(pair.text_path, ":quote:", ":mystnb: 1\n:quote:")
    with pytest.raises(BookError, match="'mystnb' would be lost"):
        pair.sync()
    notebook = pair.read_notebook()
    notebook.cells[0].attachments = {"a.png": {"image/png": ""}}
    pair.write_notebook(notebook)
    pair.text_path.unlink()
    with pytest.raises(BookError, match="pasted image"):
        pair.sync()


def test_an_edited_output_is_noticed(pair):
    edit(pair.notebook_path, '"1\\n"', '"2\\n"')
    assert pair.problems() == ["its outputs are out of date"]


def test_the_address_feeds_the_setup_cell_and_badge_without_a_rerun(pair):
    assert "colab" not in readme_with_badge(pair.root)
    edit(pair.root / "_config.yml", '""', "https://github.com/OWNER/NAME.git/")
    assert '"https://github.com/OWNER/NAME/archive/main.zip"' in pair.sync().cells[1].source
    assert "github/OWNER/NAME/blob/main/notebooks/index.ipynb" in readme_with_badge(pair.root)
    assert not pair.problems()


@pytest.mark.parametrize("side", ["text_path", "notebook_path"])
def test_an_edit_that_was_undone_does_not_come_back(pair, side):
    path = getattr(pair, side)
    original = path.read_text()
    edit(path, "Prose.", "Regretted.")
    pair.sync()
    path.write_text(original)
    if side == "notebook_path":  # or was it a stale tab that saved? Only the author knows.
        with pytest.raises(BookError, match="put back"):
            pair.sync()
        assert path.read_text() == original and "Regretted." in pair.text_path.read_text()
        pair.text_path.unlink()
    pair.sync()
    assert "Regretted." not in "".join(contents(pair))


def test_metadata_set_in_the_notebook_is_kept(pair):
    notebook = pair.read_notebook()
    notebook.metadata.update(accelerator="GPU", colab={"gpuType": "T4"}, widgets={"state": {}})
    notebook.cells[0].metadata.update(slideshow={"slide_type": "slide"})
    notebook.cells[-1].metadata.update(slideshow={"slide_type": "skip"}, editable=False)
    notebook.cells[1].metadata.update(slideshow={"slide_type": ""}, editable=True, scrolled=True)
    pair.write_notebook(notebook)
    pair.sync()
    edit(pair.text_path, "Prose.", "Better prose.")
    pair.notebook_path.unlink()
    notebook = pair.sync()
    assert (notebook.metadata.accelerator, notebook.metadata.colab) == ("GPU", {"gpuType": "T4"})
    assert notebook.cells[0].metadata == {"slideshow": {"slide_type": "slide"}}
    assert notebook.cells[-1].metadata == {"slideshow": {"slide_type": "skip"}, "editable": False}
    assert "widgets" not in notebook.metadata and "scrolled" not in pair.text_path.read_text()


def test_front_matter_is_kept_as_typed(pair):
    typed = "# who wrote it\nauthor: Zoë\ndate: 2027-01-04\nkernelspec:"
    edit(pair.text_path, "kernelspec:", typed)
    assert pair.sync().metadata.author == "Zoë"
    edit(pair.notebook_path, "Prose.", "Better prose.")
    pair.sync()
    assert typed in pair.text_path.read_text() and "Better" in pair.text_path.read_text()
    assert not pair.problems()


@pytest.mark.parametrize(
    ("name", "addition", "matters"),
    [
        ("models.py", b"X = 1", True),
        ("_guards/classifier.py", b"X = 1", True),
        ("checkpoints/robust.safetensors", b"1", True),
        ("models.py", b'# A comment.\n\n"A docstring."', False),
        ("audit/_search.py", b"X = 1", False),
    ],
)
def test_outputs_go_stale_with_what_the_notebook_imports(pair, name, addition, matters):
    with (pair.root / "advhelpers" / name).open("ab") as file:
        file.write(addition)
    assert pair.problems() == ["its outputs are out of date"] * matters


SOURCES = ["book/sample.md", "notebooks/sample.ipynb", "advhelpers/attacks.py", "_config.yml"]


@pytest.mark.parametrize("name", SOURCES)
def test_a_file_saved_on_windows_reads_the_same(pair, name):
    path = pair.root / name
    path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    assert not pair.problems()


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.parametrize("damage", [b"<<<<<<< HEAD\n=======\n>>>>>>> theirs\n", b"caf\xe9\n"])
def test_a_damaged_source_is_named_with_its_line(pair, name, damage):
    first, _, rest = (pair.root / name).read_bytes().partition(b"\n")
    (pair.root / name).write_bytes(first + b"\n" + damage + rest)
    with pytest.raises(BookError, match=f"{name}, line 2"):
        pair.sync()


def test_quick_skips_only_what_has_passed_as_it_stands(pair, monkeypatch):
    runs = []
    monkeypatch.setattr(quick, "all_pairs", lambda: [pair])
    monkeypatch.setattr(quick, "pytest", lambda *arguments: runs.append(arguments))
    for is_edited, count in ((False, 1), (False, 1), (True, 2)):
        if is_edited:  # the answers to exercises are prose, and are run
            edit(pair.text_path, "Prose.", "Better prose.")
            pair.sync()
        quick.main(have_passed=False)
        assert runs.count(("--nbval", pair.notebook_path)) == count


def test_answers_typed_into_a_template_are_never_overwritten(tmp_path):
    shutil.copytree(ROOT / "notebooks/solutions", tmp_path / "notebooks/solutions")
    shutil.copy(ROOT / "course.yml", tmp_path)
    assert write_templates(tmp_path) == []
    answered, blank, _ = sorted(tmp_path.glob("notebooks/homework/*"))
    edit(answered, "# YOUR CODE HERE", "return x")
    typed = answered.read_text()
    assert write_templates(tmp_path) == []
    edit(tmp_path / "course.yml", "Adversarial Examples", "Security 101")
    (message,) = write_templates(tmp_path)
    assert answered.name in message and answered.read_text() == typed
    assert "Security 101" in blank.read_text()
