"""Open the notebooks in JupyterLab, on Windows, macOS or Linux: python start.py

The first run installs what they need into the folder .venv, which takes a few minutes.
"""

# An old Python must get as far as the message about its version.
from __future__ import annotations

import argparse
import hashlib
import os
import re
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
FOR_LEARNERS, FOR_AUTHORS = "tensorflow,lab", "tensorflow,lab,grader,book,test"


def supported_versions() -> list[str]:
    project = (ROOT / "pyproject.toml").read_text("utf-8")
    ((first, beyond),) = re.findall(r'requires-python = ">=3\.(\d+),<3\.(\d+)"', project)
    return [f"3.{minor}" for minor in range(int(first), int(beyond))]


def version_of(python: Path | str) -> str:
    command = [str(python), "-c", "import sys; print(*sys.version_info[:2], sep='.')"]
    try:
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()
    except OSError:
        return ""


def make_environment(this_python: bool) -> None:
    """Keep a .venv that can run the book, unless another Python was asked for."""
    supported, own = supported_versions(), version_of(sys.executable)
    if version_of(PYTHON) in supported and (version_of(PYTHON) == own or not this_python):
        return
    if own not in supported:
        sys.exit(
            f"This is Python {own}, and the book needs {supported[0]} to {supported[-1]}. Use "
            f"`python{supported[-1]} start.py`, on Windows `py -{supported[-1]} start.py`, or "
            f"`make PYTHON=python{supported[-1]}`."
        )
    venv.create(VENV, clear=True, symlinks=os.name != "nt")


def install(extras: str, pinned: bool) -> None:
    """Install the package, unless that was done since the lists of requirements last changed."""
    lists = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    wanted, stamp = f"{hashlib.sha256(lists).hexdigest()} {pinned}", VENV / ".installed"
    if stamp.exists() and stamp.read_text() in (f"{wanted} {extras}", f"{wanted} {FOR_AUTHORS}"):
        return
    print("Installing into .venv. The first time, this downloads several gigabytes.", flush=True)
    if not any(VENV.glob("*/pip*")):
        run("ensurepip")
    versions = ["--constraint", "constraints.txt"] if pinned else ["--upgrade"]
    run("pip", "install", *versions, "--editable", f".[{extras}]")
    stamp.write_text(f"{wanted} {extras}")


def run(*arguments: str) -> None:
    # Jupyter starts whichever python comes first.
    environment = {**os.environ, "PATH": f"{PYTHON.parent}{os.pathsep}{os.environ['PATH']}"}
    with subprocess.Popen([str(PYTHON), "-m", *arguments], cwd=ROOT, env=environment) as child:
        while child.returncode is None:
            try:
                child.wait()
            except KeyboardInterrupt:  # it reaches the child too, and JupyterLab asks what to do
                continue
    if child.returncode:
        sys.exit(child.returncode)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="JupyterLab gets other options.")
    parser.add_argument("--install", action="store_true", help="install, and open nothing")
    parser.add_argument("--author", action="store_true", help="add the tools to build and test")
    parser.add_argument("--unpinned", action="store_true", help="take the newest libraries")
    parser.add_argument("--this-python", action="store_true", help="replace another one's .venv")
    options, for_jupyter = parser.parse_known_args()
    make_environment(options.this_python)
    install(FOR_AUTHORS if options.author else FOR_LEARNERS, not options.unpinned)
    if not options.install:
        # Jupytext's own syncing is off there: it goes by file times, and can overwrite an edit.
        settings = "--config", "tools/book/jupyter_lab.json"
        run("jupyterlab", *settings, "notebooks/index.ipynb", *for_jupyter)


if __name__ == "__main__":
    main()
