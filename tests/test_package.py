"""The package as a whole: its wheel, its layers, and the parts of PyTorch that it relies on."""

import ast
import os
import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tools.book.site import build_wheel
from tools.project import ROOT

PACKAGE = ROOT / "advhelpers"
CORE = ("attacks", "blackbox", "certify", "training", "stats", "models", "images", "data")
LAYERS = (
    ("_guards", "_files", "_speed"),
    CORE,
    ("plots", "widgets", "forms", "claims"),
    ("audit", "checks"),
)


def nodes(path, kind):
    return (node for node in ast.walk(ast.parse(path.read_text("utf-8"))) if isinstance(node, kind))


def imported(path):
    for node in nodes(path, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    for node in nodes(path, ast.Import):
        yield from (alias.name for alias in node.names)


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def test_the_readme_example_runs_from_the_wheel_outside_the_checkout(tmp_path):
    build_wheel(tmp_path)
    venv.create(tmp_path / "env")
    python = tmp_path / "env/bin/python"
    install = [
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-deps",
        "--no-index",
    ]
    subprocess.run([*install, *tmp_path.glob("*.whl")], check=True, capture_output=True)
    # Lends the dependencies. The editable install among them needs a .pth file of its own to act.
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)
    done = subprocess.run(
        [python, "-I", "-c", f"{example}\nprint(attacks.__file__)"],
        cwd=tmp_path,
        env=os.environ | {"ADVHELPERS_RECORD": "1"},
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("{'ostrich'") and "Robust accuracy: at most 8" in done.stdout
    assert Path(done.stdout.splitlines()[-1]).is_relative_to(site)
    files = {path.relative_to(ROOT) for path in PACKAGE.rglob("*.*") if path.suffix != ".pyc"}
    assert not [file for file in files if not (site / file).is_file()]


def test_the_core_stays_an_evenings_read():
    lines = (len((PACKAGE / f"{name}.py").read_text("utf-8").splitlines()) for name in CORE)
    assert sum(lines) < 800


@pytest.mark.parametrize(
    "path", sorted(PACKAGE.rglob("*.py")), ids=lambda p: str(p.relative_to(PACKAGE))
)
def test_imports_run_one_way_and_nothing_private_is_borrowed(path):
    level = {name: number for number, names in enumerate(LAYERS) for name in names}
    own = level.get(path.relative_to(PACKAGE).parts[0].removesuffix(".py"), 0)
    for package, *parts in (name.split(".") for name in imported(path)):
        if package == "advhelpers":
            assert level[parts[0]] <= own
        else:
            assert not any(map(is_private, parts))
    borrowed = [a.attr for a in nodes(path, ast.Attribute) if ast.unparse(a.value) != "self"]
    assert set(filter(is_private, borrowed)) <= {"_repr_html_", "_ipython_display_"}


def test_tools_use_public_names_only():
    for path in (ROOT / "tools").rglob("*.py"):
        names = [name for name in imported(path) if name.startswith("advhelpers")]
        names += [a.attr for a in nodes(path, ast.Attribute) if ast.unparse(a.value) != "self"]
        assert not [name for name in names if any(map(is_private, name.split(".")))], path
