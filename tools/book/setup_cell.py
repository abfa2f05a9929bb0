"""The first cell of every notebook, which installs the package and the extras that it names."""

import json
import tomllib
from collections.abc import Sequence

from tools.project import ROOT, BookError, read_source

START = """# @title Setup: installs what this notebook needs, if it is missing
import sys
from importlib.util import find_spec
IMPORTS
python = f'"{sys.executable}"'
pip = f"{python} -m pip install" if find_spec("pip") else f"uv pip install -p {python}"
"""
FROM_WHEEL = """if not find_spec("advhelpers"):
    wheel = max(Path().glob("advhelpers-*.whl"), default=None)
    assert wheel, "Put the Helpers wheel from the book's site beside this notebook."
    wheel = wheel.replace(wheel.name.split("-any")[0] + "-any.whl")  # drops a " (1)"
    !{pip} "{wheel}"
"""


def _if_missing(module: str, requirements: Sequence[str]) -> str:
    return (
        f'if not find_spec("{module}"):\n    !{{pip}} {" ".join(map(json.dumps, requirements))}\n'
    )


def package_source(url: str, branch: str) -> str:
    """GitHub's archive needs no git, which Windows lacks."""
    if url.startswith("https://github.com/"):
        return f"{url}/archive/{branch}.zip"
    return f"git+{url}@{branch}"


def setup_cell(url: str, branch: str, extras: Sequence[str] = ()) -> str:
    """Return the cell for a book at this address, or for one that is handed out as a wheel."""
    known = tomllib.loads(read_source(ROOT / "pyproject.toml"))["project"]["optional-dependencies"]
    cell = START.replace("IMPORTS", "" if url else "from pathlib import Path\n")
    cell += _if_missing("advhelpers", [package_source(url, branch)]) if url else FROM_WHEEL
    for extra in extras:  # each is named after the module that it brings
        if extra not in known:
            raise BookError(f"A cell has `:extras: {extra}`, which pyproject.toml does not list.")
        cell += _if_missing(extra, known[extra])
    return cell.strip()
