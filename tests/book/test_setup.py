"""Getting started: a notebook's first cell, start.py and the pinned versions."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest
import yaml

import start
from tools.book.setup_cell import setup_cell
from tools.project import ROOT

RUN_CELL = """
import sys
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell()
shell.run_cell(sys.argv[1]).success and shell.run_cell("import advhelpers; print('imported')")
"""


def write_wheel(path, requires=""):
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("advhelpers.py", "")
        info = "advhelpers-0.1.0.dist-info"
        wheel.writestr(
            f"{info}/METADATA",
            f"Metadata-Version: 2.1\nName: advhelpers\nVersion: 0.1.0\n{requires}",
        )
        wheel.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr(f"{info}/RECORD", "")


@pytest.fixture(params=["pip", "uv"])
def run_cell(request, tmp_path):
    """Run a cell in a new environment that has IPython, an oddly numbered package and no index."""
    venv.create(tmp_path / "my env")
    (site,) = tmp_path.glob("my env/lib/*/site-packages")
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        unwanted = r"advhelpers|-info$|\.pth$|tensorflow" + "|^pip$" * (request.param == "uv")
        if not re.search(unwanted, path.name):
            (site / path.name).symlink_to(path)
    (site / "odd-1.0_ubuntu.dist-info").mkdir()
    if request.param == "pip":
        (site / "odd-1.0_ubuntu.dist-info/METADATA").write_text("Name: odd\nVersion: 1.0-ubuntu")
    else:
        (site / "odd-1.0_ubuntu.dist-info").rmdir()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PIP_NO_INDEX": "1", "UV_OFFLINE": "1", "PATH": path}

    def run(cell):
        command = [tmp_path / "my env/bin/python", "-I", "-c", RUN_CELL, cell]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        return done.stdout + done.stderr

    return run


def test_the_setup_cell_with_a_wheel(run_cell, tmp_path):
    cell = setup_cell("", "main")
    assert "AssertionError" in run_cell(cell)
    write_wheel(tmp_path / "advhelpers-0.1.0-py3-none-any (1).whl", "Requires-Dist: absent-library")
    assert "absent-library" in run_cell(cell)
    (tmp_path / "advhelpers-0.1.0-py3-none-any.whl").unlink()
    write_wheel(tmp_path / "advhelpers-0.1.0-py3-none-any(2).whl")
    assert run_cell(cell).endswith("imported\n")
    assert run_cell(cell) == "imported\n"
    assert "tensorflow" in run_cell(setup_cell("", "main", ["tensorflow"]))


def test_the_setup_cell_is_short():
    assert len(setup_cell("https://github.com/OWNER/NAME", "main").splitlines()) <= 8


@pytest.mark.parametrize(
    ("made_by", "running", "asked_for", "outcome"),
    [
        ("3.12", "3.11", False, "kept"),
        ("3.12", "3.9", False, "kept"),
        ("3.12", "3.11", True, "made"),
        ("3.15", "3.11", False, "made"),
        ("", "3.14", False, "made"),
        ("", "3.15", False, "refused"),
        ("3.12", "3.10", True, "refused"),
    ],
)
def test_a_venv_from_the_wrong_python_is_replaced(
    made_by, running, asked_for, outcome, monkeypatch
):
    outcomes = ["kept"]
    monkeypatch.setattr(start, "PYTHON", "in .venv")
    monkeypatch.setattr(start, "version_of", lambda p: made_by if p == "in .venv" else running)
    monkeypatch.setattr(venv, "create", lambda *_, **__: outcomes.append("made"))
    try:
        start.make_environment(asked_for)
    except SystemExit as message:
        outcomes.append("refused" * (running in str(message)))
    assert outcomes[-1] == outcome


def test_an_install_is_repeated_only_when_it_would_differ(tmp_path, monkeypatch):
    calls = []
    for name in ("pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/pip").touch()
    for name, value in {
        "ROOT": tmp_path,
        "VENV": tmp_path,
        "run": lambda *a: calls.append(a),
    }.items():
        monkeypatch.setattr(start, name, value)
    for extras in (start.FOR_LEARNERS, start.FOR_AUTHORS, start.FOR_LEARNERS, start.FOR_AUTHORS):
        start.install(extras, pinned=True)
    start.install(start.FOR_AUTHORS, pinned=False)
    assert ["constraints.txt" in call for call in calls] == [True, True, False]


def test_the_pins_are_versions_alone():
    pins = (ROOT / "constraints.txt").read_text("utf-8").splitlines()
    assert [pin for pin in pins if not re.fullmatch(r"[\w.-]+==[\w.]+( ; [^/]+)?", pin)] == []
    assert {"torch", "tensorflow", "jupyter-book"} <= {pin.split("==")[0] for pin in pins}


def test_a_private_copy_never_gets_an_address():
    jobs = yaml.safe_load((ROOT / ".github/workflows/book.yml").read_text("utf-8"))["jobs"]
    (step,) = (step for step in jobs["test"]["steps"] if "make address" in step.get("run", ""))
    assert "!github.event.repository.private" in step["if"]
