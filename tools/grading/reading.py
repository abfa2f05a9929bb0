"""Compare a submission with its template: what was written, and what is amiss.

Cells are known by their content as well as their metadata, which editors and students lose.
"""

import re
from collections import Counter

from nbformat import NotebookNode

Cells = list[NotebookNode]
INSTALL = re.compile(
    r"^([ \t]*)[!%] *(?:python3? -m )?(?:pip3?|conda|apt|apt-get|uv)\b.*$", re.MULTILINE
)
NEW_IN_FORMAT_2 = ("student-id", "given-suspects")
QUESTION = re.compile(r"\*\*Question (\d+)")
PEEKING = re.compile(r"\bhw3\._|hw3 import .*\b_|getsource|__closure__|hw3\S*\?\?")
OFF_LIMITS = re.compile(
    r"^[^#\n]*\bimport\b.*\b(audit|autoattack)\b|advhelpers\.audit", re.MULTILINE
)


def marks(cell: NotebookNode) -> NotebookNode:
    return cell.metadata.get("nbgrader", NotebookNode(grade=False, solution=False, grade_id=""))


def is_test(cell: NotebookNode) -> bool:
    return marks(cell).grade and not marks(cell).solution


def is_written(cell: NotebookNode) -> bool:
    return marks(cell).grade and marks(cell).solution


def names_defined(source: str) -> set[str]:
    return {a or b for a, b in re.findall(r"^(?:def (\w+)|(\w+) *=(?!=))", source, re.MULTILINE)}


def is_in_format(cell: NotebookNode, version: int) -> bool:
    return version > 1 or marks(cell).grade_id not in NEW_IN_FORMAT_2


def _given(template: Cells) -> dict[str, str]:
    """Map the text of each cell that students need not touch to its id."""
    return {c.source.strip(): marks(c).grade_id for c in template if not marks(c).solution}


def belongs_to(cells: Cells, template: Cells) -> bool:
    """Whether any cell is recognisably from this homework and no other."""
    own = [cell for cell in template if marks(cell).solution or is_test(cell)]
    text = "\n".join(cell.source for cell in cells)
    module = re.findall(r"\bhw\d+\.", "\n".join(cell.source for cell in own))[0]
    if used := set(re.findall(r"\bhw\d+\.", text)):
        return module in used
    return any(names_defined(cell.source) & names_defined(text) for cell in own)


def written_answers(cells: Cells, template: Cells) -> dict[str, str]:
    """Return the text that follows each question, up to the template's next cell."""
    answers = {marks(cell).grade_id: "" for cell in template if is_written(cell)}
    given, current = _given(template), ""
    for cell in cells:
        text = cell.source.replace("YOUR ANSWER HERE", "")
        if cell.grade_id in answers:
            current = cell.grade_id
        elif heading := QUESTION.match(text):
            current = f"question-{heading[1]}"
            text = text.removeprefix(next((g for g in given if g and text.startswith(g)), ""))
        elif cell.source in given:
            current = ""
        if current in answers:
            answers[current] = f"{answers[current]}\n{text}".strip()
    return answers


def is_untouched(copy: NotebookNode, original: NotebookNode) -> bool:
    """Whether the student's copy is as it was handed out, in any version of the template."""
    from nbgrader.utils import compute_checksum

    return copy.checksum == compute_checksum(NotebookNode({**original, "source": copy.source}))


def irregularities(cells: Cells, template: Cells) -> list[str]:
    """Name the changes to the notebook's structure, none of which costs points by itself."""
    found = []
    counts, copies = Counter(c.grade_id for c in cells), {c.grade_id: c for c in cells}
    sources = {cell.source for cell in cells}
    code = "\n".join(cell.source for cell in cells if cell.cell_type == "code")
    for cell in template:
        name = marks(cell).grade_id
        if not name:
            continue
        unchanged = cell.source.strip() in sources
        present = unchanged or names_defined(cell.source) & names_defined(code) or is_written(cell)
        if counts[name] > 1:
            found.append(f"duplicated cell {name}")
        elif counts[name] == 0:
            found.append("cell metadata missing" if present else f"deleted cell {name}")
        elif not (unchanged or marks(cell).solution or is_untouched(copies[name], cell)):
            found.append(f"edited cell {name}")
    if INSTALL.search(code):
        found.append("install command skipped")
    if PEEKING.search(code):
        found.append("the code may look inside the sealed models: read it")
    if OFF_LIMITS.search(code):
        found.append("the code imports a ready-made audit: read it")
    return list(dict.fromkeys(found))
