"""Where things are, and the repository's address: the one setting that a fork changes."""

import ast
import re
from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).parent.parent
BOOK = ROOT / "book"
NOTEBOOKS = ROOT / "notebooks"
SITE = ROOT / "_build" / "html"

# For every run whose outputs are stored or compared.
NOTEBOOK_ENVIRONMENT = {
    "ADVHELPERS_RECORD": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_VERBOSITY": "error",
    "TF_CPP_MIN_LOG_LEVEL": "3",
}


class BookError(SystemExit):
    """Something that the author must mend. Left uncaught, it prints as one message."""


def read_source(path: Path) -> str:
    """Return the text of a file that people edit, or name the line that is unfit."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise BookError(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8.") from None
    if marker := re.search(r"^(<{7}|>{7})( |$)", text, re.MULTILINE):
        line = text.count("\n", 0, marker.start()) + 1
        raise BookError(f"{path}, line {line}: a merge is unfinished. Resolve it first.")
    return text


def parse_source(path: Path) -> ast.Module:
    try:
        return ast.parse(read_source(path))
    except SyntaxError as error:
        raise BookError(f"{path}, line {error.lineno}: {error.msg}.") from None


def read_yaml(path: Path) -> Any:
    """Every value stays text as typed, even a date or "No"."""
    try:
        return yaml.load(read_source(path), yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise BookError(f"{path}, line {line}: {error.problem}.") from None


def repository(root: Path = ROOT) -> tuple[str, str]:
    """Return the address ("" while unset) and branch from _config.yml."""
    settings = read_yaml(root / "_config.yml")["repository"]
    url, branch = settings["url"].rstrip("/").removesuffix(".git"), settings["branch"]
    if not re.fullmatch(r"((https|file)://[\w./~:%-]+)?", url) or re.search(r"[^\w./-]", branch):
        raise BookError(
            "In _config.yml, set repository.url to an address of the form "
            "https://github.com/OWNER/NAME, or leave it empty, and repository.branch to a branch."
        )
    return url, branch


def with_site_links(markdown: str) -> str:
    """In JupyterLab, a notebook stands in for the playground's page."""
    return markdown.replace("(playground.ipynb)", "(../book/playground.md)")


def colab_link(notebook: str, root: Path = ROOT) -> str:
    """Return the address that opens a notebook in Colab, or "" if the book is not on GitHub."""
    url, branch = repository(root)
    if not url.startswith("https://github.com/"):
        return ""
    name = url.removeprefix("https://github.com/")
    return f"https://colab.research.google.com/github/{name}/blob/{branch}/{notebook}"
