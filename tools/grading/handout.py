"""Which settings a submission was handed out with."""

import re
from dataclasses import dataclass

from nbformat import NotebookNode

from tools.book.templates import FORMAT, Homework, with_epsilon
from tools.grading.reading import Cells, is_untouched, marks


@dataclass(frozen=True)
class Handout:
    epsilon: float
    format: int
    note: str = ""


def handout_of(notebook: NotebookNode, homework: Homework, template: Cells) -> Handout:
    """Take the notebook's word for its ε only if the instructor's record has that ε."""
    recorded, code = homework.handed_out(), "\n".join(cell.source for cell in notebook.cells)
    (original,) = (cell for cell in template if marks(cell).grade_id == "given-imports")
    # In order of trust: the notebook's metadata, the cell's checksum, and what the cell says now.
    claims = [notebook.homework.get("epsilon")]
    for cell in (cell for cell in notebook.cells if cell.grade_id == "given-imports"):
        for epsilon in recorded:
            restored = NotebookNode({**cell, "source": with_epsilon(cell.source, epsilon)})
            claims += [epsilon] * is_untouched(restored, original)
    claims += map(float, re.findall(r"(?m)^EPS = (\d*\.?\d+)", code)[:1])
    claim = next((claim for claim in claims if claim is not None), homework.epsilon)
    version = notebook.homework.get("format", FORMAT if "What to hand in" in code else 1)
    version = 1 if version == 1 and "STUDENT_ID" not in code else FORMAT
    if claim in recorded:
        return Handout(claim, version)
    note = f"its ε of {claim!s:.20} is not in handouts.json, so {homework.epsilon} was used"
    return Handout(homework.epsilon, version, note)
