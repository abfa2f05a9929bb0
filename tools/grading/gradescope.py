"""Build an autograder for Gradescope. There it runs as python -m tools.grading.gradescope FOLDER"""

import contextlib
import io
import json
import secrets
import sys
import zipfile
from pathlib import Path
from typing import Any

from tools.book.templates import FORMAT, Homework, all_homework
from tools.grading.marking import Marker, Result
from tools.grading.reading import marks
from tools.grading.sandbox import Sandbox
from tools.grading.submissions import Submission, Unreadable
from tools.project import ROOT

NOBODY = 65534
SOURCES = ("advhelpers/**/*", "tools/*.py", "tools/book/*.py", "tools/grading/*.py")
FILES = ("pyproject.toml", "constraints.txt", "course.yml", "README.md", "LICENSE")
SETUP = """#!/usr/bin/env bash
set -euo pipefail
umask 022
apt-get update
DEBIAN_FRONTEND=noninteractive apt-get install -y dataset-fashion-mnist python3-venv
python3 -m venv /opt/uv
/opt/uv/bin/pip install uv
# Outside root's home folder, where the students' account can read them.
export UV_PYTHON_INSTALL_DIR=/opt/python
/opt/uv/bin/uv venv --python 3.11 /opt/grader
cd /autograder/source
/opt/uv/bin/uv pip install --python /opt/grader --no-cache --compile-bytecode \\
  --constraint constraints.txt --requirement pyproject.toml --extra grader EXTRAS
"""
RUN = """#!/usr/bin/env bash
set -euo pipefail
top="$(cd "$(dirname "$0")" && pwd)"
cd "$top/source"
exec "${GRADER_PYTHON:-/opt/grader/bin/python}" -m tools.grading.gradescope "$top"
"""


def build(homework: Homework, destination: Path) -> None:
    paths = [path for pattern in SOURCES for path in ROOT.glob(pattern)]
    paths += [ROOT / name for name in FILES] + list(ROOT.glob("notebooks/solutions/*.ipynb"))
    extras = "--extra tensorflow" * ("import keras" in str(homework.master().cells))
    settings = {"homework": homework.name, "seed": secrets.randbelow(10**9)}
    destination.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(destination, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, script in {
            "setup.sh": SETUP.replace("EXTRAS", extras),
            "run_autograder": RUN,
        }.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100755 << 16
            archive.writestr(entry, script)
        archive.writestr("private/settings.json", json.dumps(settings))
        archive.writestr("handouts.json", json.dumps({homework.name: homework.handed_out()}))
        for path in paths:
            if path.is_file() and path.suffix != ".pyc":
                archive.write(path, path.relative_to(ROOT))


def _mark(marker: Marker, folder: Path, people: list[dict[str, Any]]) -> Result:
    notebooks = [
        p for p in folder.rglob("*.ipynb") if not {".ipynb_checkpoints", "__MACOSX"} & set(p.parts)
    ]
    if len(notebooks) != 1 or notebooks[0].is_symlink():
        raise Unreadable(f"hand in one .ipynb file, not {len(notebooks)}")
    (path,) = notebooks
    result = marker.mark(Submission("", "", path.name, opener=lambda: path.open("rb")).content())
    if not result.handout.startswith(f"format {FORMAT},"):
        raise Unreadable("this is an earlier version of the homework. Use the one handed out")
    known = {str(person.get(key)).casefold() for person in people for key in ("email", "sid")}
    if result.instance and people and result.instance not in known:
        raise Unreadable("STUDENT_ID must be the e-mail address that you use on Gradescope")
    return result


def run(top: Path) -> None:
    """Grade the one submission in Gradescope's container, as root, with the student as nobody."""
    for private in ("source/private", "source/notebooks", "results", "submission"):
        (top / private).chmod(0o700)
    settings = json.loads((top / "source/private/settings.json").read_bytes())
    (homework,) = (h for h in all_homework() if h.name == settings["homework"])
    sandbox = Sandbox((), confined=False, user=NOBODY)
    if obstacle := sandbox.obstacle():
        sys.exit(f"Nothing was graded: {obstacle}")
    marker = Marker(homework, sandbox, settings["seed"])
    people = json.loads((top / "submission_metadata.json").read_bytes()).get("users", [])
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            result = _mark(marker, top / "submission", people)
    except Unreadable as cause:
        result = Result(notes=[f"Not graded: {cause}."])
    tests = [
        {
            "name": name,
            "score": points,
            "max_score": 0 if name.startswith("extra-") else marks(marker.tests[name]).points,
            "output": result.comments[name],
            # Marks that could be seen at once would give homework 3's answers away.
            "visibility": "after_published",
        }
        for name, points in result.points.items()
    ]
    output = "\n".join(["The notebook was graded."] * bool(tests) + result.notes)
    report = {"score": sum(result.points.values()), "output": output, "tests": tests}
    (top / "results/results.json").write_text(json.dumps(report), "utf-8")


if __name__ == "__main__":
    run(Path(sys.argv[1]))
