"""Which of the package's files a notebook's outputs depend on."""

import ast
import functools
import hashlib
import re
from pathlib import Path

from tools.project import parse_source, read_source

# What each module reads besides code.
DATA = {"models.py": "checkpoints/*", "images.py": "photos/*.png", "_recording.py": "control.*"}
IMPORT = re.compile(r"^ *(?:from (advhelpers[\w.]*) )?import (\([^)]*\)|.*)", re.MULTILINE)


def _imported(source: str, root: Path) -> set[Path]:
    found = set()
    for module, names in IMPORT.findall(source):
        for name in re.findall(r"[\w.]+", names):
            parts = f"{module}.{name}".strip(".").split(".")
            for depth in range(1, len(parts) + 1 if parts[0] == "advhelpers" else 0):
                path = root.joinpath(*parts[:depth])
                found |= {path.with_suffix(".py"), path / "__init__.py"}
    return set(filter(Path.is_file, found))


@functools.cache
def _meaning(source: str, path: Path) -> str:
    """Drop docstrings, blank lines and lines of comment, so that those can change freely."""
    lines = source.splitlines()
    for node in ast.walk(parse_source(path)):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            for number in range(node.lineno - 1, node.end_lineno or 0):
                lines[number] = ""
    return "\n".join(line for line in lines if line.strip() and not line.lstrip().startswith("#"))


def _content(path: Path) -> bytes:
    if path.suffix == ".py":
        return _meaning(read_source(path), path).encode()
    return read_source(path).encode() if path.suffix in (".css", ".js") else path.read_bytes()


def dependencies(code: str, root: Path) -> dict[str, str]:
    """Return a checksum for each module that the code imports, however indirectly, and its data."""
    files, pending = set[Path](), _imported(code, root)
    while pending:
        files.add(module := pending.pop())
        pending |= _imported(read_source(module), root) - files
        if module.name in DATA:
            files |= set(module.parent.glob(DATA[module.name]))
    return {
        path.relative_to(root).as_posix(): hashlib.sha256(_content(path)).hexdigest()
        for path in files
    }
