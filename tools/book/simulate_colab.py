"""Run each notebook alone in an empty folder, with Colab's versions: make colab [CHAPTER=name]

Each setup cell installs the committed package from a local git address. This imitates Colab's
Python and libraries, and not its web page.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nbformat

from tools.book.generated import is_setup
from tools.book.pairs import all_pairs, read_notebook
from tools.book.setup_cell import setup_cell
from tools.project import ROOT

PREFIX = ROOT / "_build" / "colab"
# Moves every live control and uploads to every form, since nobody is there to do it.
USE_THE_CONTROLS = """
import base64, gc, json
from advhelpers import forms, images, widgets
for item in [item for item in gc.get_objects() if type(item) in (widgets.Control, forms.Form)]:
    if isinstance(item, forms.Form):
        file = images.photo_path("fig").read_bytes()
        piece = {"name": "a.png", "size": len(file), "start": 0}
        photo.inbox.value = json.dumps(piece | {"data": base64.b64encode(file).decode()})
        item.button.click()
        assert ">fig " in item.output.value, item.output.value
    else:
        for field in item.fields.values():
            field.index = (field.index + 1) % len(field.options)
        item.refresh()
    assert "adv-view" in item.output.value, item.output.value
"""


def run(*command: object, cwd: Path = ROOT) -> str:
    environment = os.environ | {
        "PATH": f"{PREFIX / 'bin'}:{os.environ['PATH']}",
        "TF_CPP_MIN_LOG_LEVEL": "3",
    }
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return done.stdout


def main(chapter: str = "") -> None:
    pip = [PREFIX / "bin" / "python", "-m", "pip"]
    if not PREFIX.exists():
        run("micromamba", "create", "-y", "-p", PREFIX, "-c", "conda-forge", "python=3.13", "pip")
    run(*pip, "install", "-r", ROOT / "tools" / "book" / "colab-requirements.txt")
    run(*pip, "uninstall", "-y", "advhelpers")
    preinstalled = set(run(*pip, "freeze", cwd=PREFIX).splitlines())
    commit = run("git", "rev-parse", "HEAD").strip()

    if not chapter:  # the homework's bank of answers, under Colab's PyTorch
        options = "-q", "--noconftest", "-c", os.devnull, "-p", "no:cacheprovider"
        print(run(pip[0], "-m", "pytest", *options, "tests/checks/test_hw1.py").splitlines()[-1])
    for pair in (pair for pair in all_pairs() if chapter in pair.name):
        notebook = pair.read_notebook()
        setup = next(filter(is_setup, notebook.cells))
        setup.source = setup_cell(ROOT.as_uri(), commit, setup.metadata.get("extras", "").split())
        notebook.cells.append(nbformat.v4.new_code_cell(USE_THE_CONTROLS))
        with tempfile.TemporaryDirectory() as folder:
            nbformat.write(notebook, Path(folder, "notebook.ipynb"))
            started = time.monotonic()
            run(PREFIX / "bin" / "jupyter-execute", "--inplace", "notebook.ipynb", cwd=Path(folder))
            for cell in read_notebook(Path(folder, "notebook.ipynb")).cells:
                for text in (output.get("text", "") for output in cell.get("outputs", [])):
                    if "does not hold" in text or "✗" in text:
                        sys.exit(f"{pair.name}: {text}")
        print(f"{pair.name}: ran in {time.monotonic() - started:.0f} s", flush=True)
        if replaced := preinstalled - set(run(*pip, "freeze", cwd=PREFIX).splitlines()):
            sys.exit(f"{pair.name} replaced {', '.join(replaced)}")
        run(*pip, "uninstall", "-y", "advhelpers")


if __name__ == "__main__":
    main(*sys.argv[1:])
