"""Make each student template from its master and course.yml, with nbgrader's preprocessors."""

import re
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from tools.book.metadata import KERNEL
from tools.book.pairs import Pair, digest, read_notebook, write_atomically
from tools.course import Settings, read_course
from tools.project import ROOT

FORMAT = 2


def with_epsilon(code: str, epsilon: float) -> str:
    return re.sub(r"\bEPS = [\d.]+(?=\s*(#|$))", f"EPS = {epsilon}", code, flags=re.MULTILINE)


class Homework(Settings):
    @property
    def template_path(self) -> Path:
        return self.root / "notebooks" / "homework" / f"{self.name}.ipynb"

    def master(self) -> NotebookNode:
        """Return the executed master, with this course's settings written in."""
        notebook = Pair(f"solutions/{self.name}", self.root).read_notebook()
        course, due = (re.sub(r"([^\w\s,.:-])", r"\\\1", text) for text in (self.course, self.due))
        for cell in notebook.cells:
            cell.source = cell.source.replace("COURSE_AND_DATE", f"{course} · due {due}")
            if cell.cell_type == "code":
                cell.source = with_epsilon(cell.source, self.epsilon)
        return notebook

    def template(self) -> NotebookNode:
        from nbgrader import preprocessors

        notebook = self.master()
        for cell in notebook.cells:
            # nbgrader passes over a mistyped marker, and leaves in what it was meant to hide.
            markers = "".join(re.findall(r"(?im)#+ *((?:BEGIN|END) +(?:SOL|HID).*)", cell.source))
            if not re.fullmatch(r"(BEGIN (SOLUTION|HIDDEN TESTS) *END \2 *)*", markers):
                raise SystemExit(f"{self.name}: a BEGIN or END marker is mistyped:\n{cell.source}")
        pictures = [
            (cell.metadata.alt, output.data["image/png"].strip())
            for cell in notebook.cells
            for output in cell.get("outputs", [])
            if "expected" in cell.metadata.get("tags", []) and "image/png" in output.get("data", {})
        ]
        ((alt, png),) = pictures
        # Colab shows a picture inside Markdown, but not an attachment.
        picture = f"![{alt}](data:image/png;base64,{png})"
        for cell in notebook.cells:
            cell.source = cell.source.replace("EXPECTED_PICTURE", picture)
        notebook.metadata = NotebookNode(
            kernelspec=NotebookNode(KERNEL),
            language_info=notebook.metadata.language_info,
            homework=NotebookNode(name=self.name, format=FORMAT, epsilon=self.epsilon),
        )
        for step in (
            preprocessors.LockCells,
            preprocessors.ClearSolutions,
            preprocessors.ClearOutput,
            preprocessors.ClearHiddenTests,
            preprocessors.ClearMarkScheme,
            preprocessors.ComputeChecksums,
            preprocessors.CheckCellMetadata,
        ):
            notebook, _ = step().preprocess(notebook, {})
        notebook.metadata.homework.blank = typed(notebook)
        return notebook


def typed(notebook: NotebookNode) -> str:
    return digest([cell.source for cell in notebook.cells])


def all_homework(root: Path = ROOT) -> list[Homework]:
    return [Homework(**settings) for settings in read_course(root)]


def write_templates(root: Path = ROOT) -> list[str]:
    """Replace each template that nobody has typed in, and name those that had to be left."""
    left = []
    for homework in all_homework(root):
        new, path = homework.template(), homework.template_path
        old = read_notebook(path) if path.exists() else new
        blank = old.metadata.get("homework", {}).get("blank")
        if typed(old) in (blank, typed(new)):
            write_atomically(path, nbformat.writes(new) + "\n")
            homework.record_handout()
        elif blank != typed(new):
            left.append(
                f"{path.relative_to(root)} is out of date, but someone has typed in it, so it was "
                "left as it is. Move it to another folder, and sync again."
            )
    return left
