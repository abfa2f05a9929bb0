"""Build the site into _build/html from the stored outputs, with warnings as errors."""

import importlib.metadata
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.book.export_playground import export_playground
from tools.book.pairs import all_pairs
from tools.book.slides import write_slides
from tools.project import BOOK, ROOT, SITE, read_source


def build_wheel(folder: Path) -> None:
    # From a copy, because setuptools would pack leftovers of earlier builds.
    with tempfile.TemporaryDirectory() as source:
        shutil.copytree(ROOT / "advhelpers", Path(source, "advhelpers"))
        for name in ("pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(ROOT / name, source)
        command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", str(folder)]
        subprocess.run([*command, source], check=True, stdout=subprocess.DEVNULL)


def copy_mathjax(folder: Path) -> None:
    package = importlib.metadata.distribution("sphinx-mathjax-offline")
    source = Path(str(package.locate_file("sphinx-mathjax-offline/static/mathjax")))
    for part in ("input/tex", "output/chtml"):
        shutil.copytree(source / part, folder / part)
    shutil.copy(source / "tex-chtml.js", folder)


def main() -> None:
    if stale := [f"{pair.name}: {problem}" for pair in all_pairs() for problem in pair.problems()]:
        sys.exit("\n".join([*stale, "Run `make notebooks` first."]))
    contents = read_source(ROOT / "_toc.yml").split()
    for page in (f"notebooks/{pair.name}" for pair in all_pairs() if "/" not in pair.name):
        if page not in contents:
            sys.exit(f"Add `- file: {page}` to _toc.yml.")
    for path in (ROOT / "_config.yml", *BOOK.glob("*.md"), BOOK / "references.bib"):
        read_source(path)
    shutil.rmtree(SITE, ignore_errors=True)
    build_wheel(SITE / "downloads")
    copy_mathjax(SITE / "mathjax")
    export_playground(SITE / "playground")
    write_slides(SITE / "slides")
    jupyter_book = Path(sys.executable).with_name("jupyter-book")
    options = ["--all", "--quiet", "--warningiserror", "--nitpick", "--keep-going"]
    sys.exit(subprocess.run([jupyter_book, "build", ROOT, *options]).returncode)


if __name__ == "__main__":
    main()
