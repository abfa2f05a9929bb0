"""Text that has one source elsewhere: the setup cell, quoted cells and the README's badge."""

import ast
import re
from pathlib import Path

from nbformat import NotebookNode

from tools.book.setup_cell import setup_cell
from tools.project import ROOT, BookError, colab_link, parse_source, read_source, repository


def definition(dotted_name: str, root: Path = ROOT) -> str:
    """Return a function such as attacks.fgsm as the page shows it: no decorators, no types."""
    module, _, name = dotted_name.partition(".")
    path = root / "advhelpers" / f"{module}.py"
    for node in parse_source(path).body if path.exists() else []:
        if isinstance(node, ast.FunctionDef) and node.name == name:
            lines = read_source(path).splitlines()[: node.end_lineno]
            functions = [part for part in ast.walk(node) if isinstance(part, ast.FunctionDef)]
            for function in sorted(functions, key=lambda part: -part.lineno):
                lines[function.lineno - 1 : function.body[0].lineno - 1] = [_header(function)]
            return "\n".join(lines[node.lineno - 1 :])
    raise BookError(f"A cell has `:quote: {dotted_name}`, which advhelpers does not define.")


def _header(function: ast.FunctionDef) -> str:
    for part in ast.walk(function.args):
        if isinstance(part, ast.arg):
            part.annotation = None
    parameters = ast.unparse(function.args).replace("'", '"')
    return f"{' ' * function.col_offset}def {function.name}({parameters}):"


def is_setup(cell: NotebookNode) -> bool:
    return "setup" in cell.metadata.get("tags", [])


def expected_source(cell: NotebookNode, root: Path = ROOT) -> str | None:
    """Return what a generated cell should hold, or None for an author's own cell."""
    if is_setup(cell):
        return setup_cell(*repository(root), cell.metadata.get("extras", "").split())
    if "quote" in cell.metadata:
        return "\n\n\n".join(definition(name, root) for name in cell.metadata.quote.split())
    return None


def readme_with_badge(root: Path = ROOT) -> str:
    link = colab_link("notebooks/index.ipynb", root)
    image = "https://colab.research.google.com/assets/colab-badge.svg"
    badge = f"[![Open in Colab]({image})]({link})\n" if link else ""
    readme = read_source(root / "README.md")
    return re.sub(r"(?<=<!-- badge -->\n).*?(?=<!-- /badge -->)", badge, readme, flags=re.DOTALL)
