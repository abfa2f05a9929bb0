"""Keep book/X.md and notebooks/X.ipynb alike without losing an edit to either.

`jupytext --sync` trusts file times, and can overwrite the side that was edited. Instead, each
notebook records a digest of the cells as they were last synced, which shows who changed since.
"""

import copy
import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path

import jupytext
import nbformat
import yaml
from jupytext.combine import combine_inputs_with_outputs
from jupytext.myst import MystMetadataParsingError
from nbformat import NotebookNode

from tools.book.dependencies import dependencies
from tools.book.generated import expected_source, is_setup
from tools.book.metadata import CELL_TRACES, DERIVED, KERNEL, authored, fold_and_describe
from tools.project import ROOT, BookError, read_source

FRONT_MATTER = re.compile(r"\A---\n.*?\n---\n", re.DOTALL)


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def cells_digest(notebook: NotebookNode) -> str:
    cells = [(cell.cell_type, cell.source.strip(), authored(cell)) for cell in notebook.cells]
    return digest([*cells, authored(notebook)] if authored(notebook) else cells)


def state(notebook: NotebookNode) -> NotebookNode:
    return notebook.metadata.setdefault("book", NotebookNode())


def read_notebook(path: Path) -> NotebookNode:
    try:
        return nbformat.reads(read_source(path), as_version=4)
    except nbformat.reader.NotJSONError as error:
        raise BookError(f"{path} is not valid JSON: {error.__cause__}.") from None


@dataclass(frozen=True)
class Pair:
    name: str
    root: Path = ROOT

    @property
    def text_path(self) -> Path:
        return self.root / "book" / f"{self.name}.md"

    @property
    def notebook_path(self) -> Path:
        return self.root / "notebooks" / f"{self.name}.ipynb"

    @property
    def _last_sync_path(self) -> Path:
        """Outside version control, so that it shows when the notebook has been put back."""
        return self.root / "_build" / "synced" / self.name

    def read_text(self) -> NotebookNode:
        try:
            return jupytext.reads(read_source(self.text_path), fmt="md:myst")
        except (MystMetadataParsingError, yaml.YAMLError) as error:
            raise BookError(
                f"{self.text_path}: put quotes around a value with a colon. {error}"
            ) from None

    def read_notebook(self) -> NotebookNode:
        return read_notebook(self.notebook_path)

    def run_digest(self, notebook: NotebookNode) -> str:
        """Changes with the code, with what it imports, or with outputs that were made elsewhere."""
        code = [cell for cell in notebook.cells if cell.cell_type == "code" and not is_setup(cell)]
        used = dependencies("\n".join(cell.source for cell in code), self.root)
        return digest([used, *((cell.source.strip(), cell.outputs) for cell in code)])

    def write_notebook(self, notebook: NotebookNode) -> None:
        write_atomically(self.notebook_path, nbformat.writes(notebook) + "\n")

    def problems(self) -> list[str]:
        """Say what `make notebooks` would have to change."""
        if not (self.text_path.exists() and self.notebook_path.exists()):
            return ["one side of the pair is missing"]
        text, notebook = self.read_text(), self.read_notebook()
        found = {
            "the two sides differ": cells_digest(text) != cells_digest(notebook),
            "a quoted or setup cell differs from its source": any(
                expected_source(cell, self.root) not in (None, cell.source) for cell in text.cells
            ),
            "its outputs are out of date": state(notebook).get("run") != self.run_digest(notebook),
        }
        return [problem for problem, present in found.items() if present]

    def sync(self) -> NotebookNode:
        """Carry edits across, fill generated cells, and return the notebook."""
        text = self.read_text() if self.text_path.exists() else None
        stored = self.read_notebook() if self.notebook_path.exists() else None
        before = state(stored) if stored else {}
        for cell in text.cells if text else []:
            if lost := set(cell.metadata) & (DERIVED | CELL_TRACES):
                raise BookError(
                    f"{self.name}: the cell option {min(lost)!r} would be lost. Remove it; the "
                    "options `tags` and `alt` fold a cell and describe a figure."
                )
        edited = self._edited_side(text, stored)
        merged = nbformat.v4.new_notebook(metadata={"kernelspec": KERNEL, **authored(edited)})
        merged.metadata.language_info = {"name": "python", "pygments_lexer": "ipython3"}
        for cell in edited.cells:
            new_cell = getattr(nbformat.v4, f"new_{cell.cell_type}_cell")
            merged.cells.append(new_cell(cell.source, metadata=authored(cell)))
        generated = self._fill(merged, before.get("generated", []))

        markdown = self._markdown(merged, text)
        if cells_digest(jupytext.reads(markdown, fmt="md:myst")) != cells_digest(merged):
            raise BookError(f"{self.name}: Markdown cannot hold these cells. Delete empty ones.")
        if text is None or cells_digest(text) != cells_digest(merged):
            write_atomically(self.text_path, markdown)

        with_outputs = combine_inputs_with_outputs(merged, stored) if stored else merged
        for number, (cell, old) in enumerate(zip(merged.cells, with_outputs.cells, strict=True)):
            cell.id = f"cell-{number}"
            fold_and_describe(cell)
            if cell.cell_type == "code":
                cell.update(outputs=old.outputs, execution_count=old.execution_count)
        state(merged).update(cells=cells_digest(merged), generated=generated, run=before.get("run"))
        self.write_notebook(merged)
        write_atomically(self._last_sync_path, cells_digest(merged))
        return merged

    def _markdown(self, merged: NotebookNode, text: NotebookNode | None) -> str:
        notebook = copy.deepcopy(merged)
        notebook.metadata.jupytext = {"notebook_metadata_filter": "all,-language_info"}
        markdown = jupytext.writes(notebook, fmt="md:myst")
        if text is None or authored(text) != authored(merged):
            return markdown
        # As the author typed it, with any comments.
        typed = FRONT_MATTER.match(read_source(self.text_path))
        return FRONT_MATTER.sub(lambda _: typed[0], markdown) if typed else markdown

    def _edited_side(self, text: NotebookNode | None, stored: NotebookNode | None) -> NotebookNode:
        if stored is None:
            return self.read_text()
        if any(cell.get("attachments") for cell in stored.cells):
            raise BookError(f"{self.name}: Markdown cannot hold a pasted image. Draw it in code.")
        if text is None:
            return stored
        last_synced = state(stored).get("cells")
        if cells_digest(stored) == cells_digest(text):
            return text
        if cells_digest(stored) == last_synced:
            if self._last_sync_path.exists() and cells_digest(text) == read_source(
                self._last_sync_path
            ):
                raise BookError(
                    f"notebooks/{self.name}.ipynb was put back to an earlier version, and "
                    f"book/{self.name}.md was not. Nothing was changed. Delete the one that you do "
                    "not want, and sync again."
                )
            return text
        if cells_digest(text) == last_synced:
            return stored
        raise BookError(
            f"book/{self.name}.md and notebooks/{self.name}.ipynb were both edited. Nothing was "
            "changed. Copy the edits into one of them, delete the other, and sync again."
        )

    def _fill(self, notebook: NotebookNode, last_filled: list[str]) -> list[str]:
        filled = []
        for cell in notebook.cells:
            if (source := expected_source(cell, self.root)) is None:
                continue
            if cell.source.strip() not in ("", source) and digest(cell.source) not in last_filled:
                origin = cell.metadata.get("quote", "tools/book/setup_cell.py")
                raise BookError(
                    f"{self.name}: the cell that is filled from {origin} was edited. Nothing was "
                    "changed. Make the edit at its source, empty the cell, and sync again."
                )
            cell.source = source
            filled.append(digest(source))
        return filled


def write_atomically(path: Path, content: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.part")
    draft.write_text(content, "utf-8")
    draft.replace(path)


def all_pairs(root: Path = ROOT) -> list[Pair]:
    """Find chapters and homework masters from either side. Prose pages have no code cells."""
    names = set()
    for folder in ("", "solutions/"):
        names |= {folder + path.stem for path in root.glob(f"notebooks/{folder}*.ipynb")}
        for path in root.glob(f"book/{folder}*.md"):
            if b"\n```{code-cell}" in path.read_bytes():
                names.add(folder + path.stem)
    return [Pair(name, root) for name in sorted(names - {"playground"})]
