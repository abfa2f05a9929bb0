"""The autograder, unpacked and started as Gradescope's specification describes."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import nbformat
import pytest

from tools.book.templates import all_homework
from tools.grading import gradescope, samples

HW1, _, HW3 = all_homework()
# Succeeds only where a student can read what is meant for the grader.
PRY = "open('/autograder/source/private/settings.json')"


def run_autograder(tmp_path, homework, notebook, email="an example"):
    top = tmp_path / "autograder"
    gradescope.build(homework, tmp_path / "autograder.zip")
    with zipfile.ZipFile(tmp_path / "autograder.zip") as archive:
        assert {"setup.sh", "run_autograder"} <= set(archive.namelist())
        archive.extractall(top / "source")
    subprocess.run(["bash", "-n", top / "source/setup.sh"], check=True)
    shutil.copy(top / "source/run_autograder", top)
    for folder in ("submission", "results"):
        (top / folder).mkdir()
    nbformat.write(notebook, top / "submission/My homework.ipynb")
    (top / "submission_metadata.json").write_text(json.dumps({"users": [{"email": email}]}))
    # A root file system in which any account can reach this Python, as in Gradescope's image.
    command = ["bwrap", "--cap-add", "ALL", "--unshare-net", "--proc", "/proc", "--dev", "/dev"]
    command += ["--perms", "1777", "--tmpfs", "/tmp"]
    for path in ("/usr", "/bin", "/lib", "/lib64", "/etc", sys.base_prefix, sys.prefix):
        for parent in reversed(Path(path).parents[:-1]):
            command += ["--perms", "0755", "--dir", parent]
        command += ["--ro-bind-try", path, path]
    command += ["--bind", top, "/autograder", "--chdir", "/autograder", "bash", "./run_autograder"]
    environment = {"GRADER_PYTHON": sys.executable, "PATH": "/usr/bin:/bin", "HOME": "/tmp"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads((top / "results/results.json").read_text())


AS_ROOT = pytest.mark.skipif(os.geteuid() != 0, reason="Gradescope runs it as root")


@AS_ROOT
def test_it_marks_as_the_grader_does_and_keeps_its_secrets(tmp_path):
    notebook = samples.solved(HW1)
    samples.rewrite("success-rate-answer", PRY)(notebook)
    results = run_autograder(tmp_path, HW1, notebook)
    assert results["score"] == sum(test["score"] for test in results["tests"]) == 80
    assert sum(test["max_score"] for test in results["tests"]) == 85
    assert "PermissionError" in results["output"]


@AS_ROOT
def test_another_students_instance_earns_nothing(tmp_path):
    notebook = samples.solved(HW3)
    samples.rewrite("examples-answer", "examples = {}")(notebook)
    results = run_autograder(tmp_path, HW3, notebook, "someone@example.org")
    assert (results["score"], results["tests"]) == (0, []) and "STUDENT_ID" in results["output"]
