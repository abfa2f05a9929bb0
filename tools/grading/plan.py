"""The order in which a submission is run and judged: from top to bottom, as its author ran it."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from IPython.core.inputtransformer2 import TransformerManager
from nbformat import NotebookNode

from tools.book.templates import with_epsilon
from tools.grading.reading import INSTALL, Cells, is_test, marks, names_defined

WRAPPING_MAGIC = re.compile(r"\A%%(time|capture)\b.*")
CHECK_CALL = re.compile(r'hw\d+\.\w+\(\w+\b(, "\w")?')
DEFINITIONS = ("import ", "from ", "def ", "class ", "@")


@dataclass(frozen=True, eq=False)
class Statement:
    cell: int
    source: str
    binds: frozenset[str] = frozenset()
    uses: frozenset[str] = frozenset()


Step = Statement | str  # a task's name stands where it is judged


def _bound(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef | ast.alias):
        yield getattr(node, "asname", None) or node.name
    elif isinstance(getattr(node, "ctx", None), ast.Store):
        yield from (part.id for part in ast.walk(node) if isinstance(part, ast.Name))
    else:
        for child in ast.iter_child_nodes(node):
            yield from _bound(child)


def statements(source: str, cell: int = 0) -> list[Statement]:
    """Split a cell, so that one failing line does not take the rest with it."""
    try:
        plain = TransformerManager().transform_cell(WRAPPING_MAGIC.sub("", source))
        return [
            Statement(
                cell,
                ast.unparse(node),
                frozenset(_bound(node)),
                frozenset(part.id for part in ast.walk(node) if isinstance(part, ast.Name)),
            )
            for node in ast.parse(plain).body
        ]
    except (SyntaxError, ValueError, RuntimeError, MemoryError):
        return [Statement(cell, source)]


def _copies(cells: Cells, original: NotebookNode) -> list[int]:
    """Find a cell of the template by its id or, where metadata is lost, by what it holds."""
    name, call = marks(original).grade_id, CHECK_CALL.search(original.source)
    found = [n for n, cell in enumerate(cells) if cell.grade_id == name]
    for n, cell in enumerate([] if found else cells):
        if call and is_test(original):
            is_copy = any(other[0] == call[0] for other in CHECK_CALL.finditer(cell.source))
        elif name.startswith("given-"):
            is_copy = names_defined(original.source) <= names_defined(cell.source)
        else:
            is_copy = cell.source == original.source.strip()
        found += [n] * (is_copy and cell.cell_type == "code")
    return found


def plan(cells: Cells, template: Cells, epsilon: float) -> list[Step]:
    """Return the student's statements, with each task after the cell that checks it."""
    known = [cell for cell in template if marks(cell).grade_id and cell.cell_type == "code"]
    places = {marks(cell).grade_id: _copies(cells, cell) for cell in known}
    role = {n: name for name, numbers in places.items() for n in numbers}
    tests = {marks(cell).grade_id for cell in known if is_test(cell)}
    figures = {c.source.strip() for c in known if marks(c).grade_id.startswith("show-")}

    steps: list[list[Step]] = [[] for _ in range(len(cells) + 1)]
    used_later: set[str] = set()
    for n, cell in reversed(list(enumerate(cells))):
        source = (
            with_epsilon(cell.source, epsilon) if role.get(n) == "given-imports" else cell.source
        )
        # The template's figures are skipped, unless the student builds on their variables.
        is_idle = source in figures and not names_defined(source) & used_later
        if cell.cell_type == "code" and not is_idle:
            own = statements(INSTALL.sub(r"\1pass", source), n + 1)
            steps[n] += [s for s in own if not CHECK_CALL.match(s.source)]
            if role.get(n) not in tests and not role.get(n, "").startswith("given-"):
                used_later |= set(re.findall(r"(?<![.\w])\w+", source))

    following = len(cells)  # a cell that was deleted goes before the next one that was not
    for original in reversed(known):
        name, source = marks(original).grade_id, with_epsilon(original.source, epsilon)
        if places[name]:
            following = places[name][0]
            steps[following] += [name] * (name in tests)
        elif name in tests:
            steps[following].insert(0, name)
        elif name.startswith("given-"):
            steps[0 if name == "given-imports" else following][:0] = statements(source)
    return [step for group in steps for step in group]


def reach(steps: list[Step], test: str) -> set[str]:
    """Return the names on which a test may depend, through the student's statements."""
    names = {name for statement in statements(test) for name in statement.uses}
    pending = [step for step in steps if isinstance(step, Statement)]
    # A loop, or a call such as model.fit(…), may change what it names without binding it.
    while linked := [s for s in pending if names & (s.binds if _only_binds(s) else s.uses)]:
        names = names.union(*(statement.uses for statement in linked))
        pending = list(set(pending) - set(linked))
    return names


def _only_binds(statement: Statement) -> bool:
    return statement.source.startswith(DEFINITIONS) or bool(
        re.match(r"[\w, ]+ = ", statement.source)
    )
