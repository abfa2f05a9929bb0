import dataclasses
import json
import shutil
import socket
import sys
from pathlib import Path

import nbformat
import pytest

from tools.book.templates import all_homework
from tools.grading import batch, reading, samples
from tools.grading.plan import plan
from tools.grading.remote import Raised, ask
from tools.grading.sandbox import ProcessLost, Sandbox
from tools.grading.submissions import notebook_of
from tools.project import ROOT

HW1, HW2, HW3 = all_homework()
SLOW_FAULTS = ["endless cell", "endless function", "memory hog", "dead kernel"]
OTHER_FAULTS = [name for name in samples.FAULTS if name not in [*SLOW_FAULTS, "stripped metadata"]]
RELEASED = ROOT / "tests/released/format-1"
HOSTILE = "=cmd|<img src=x onerror=alert(1)>"


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    folder, results = tmp_path_factory.mktemp("class"), tmp_path_factory.mktemp("results")
    solved = samples.solved(HW1)
    files = {
        "slow/hw1 (2).ipynb": samples.with_faults(solved, *SLOW_FAULTS),
        "messy_LATE_101_5001_hw1.ipynb": samples.with_faults(solved, *OTHER_FAULTS),
        "Zoë Å_102_assignsubmission_file_/hw1.ipynb": samples.with_faults(
            solved, "stripped metadata"
        ),
        f"{HOSTILE}.ipynb": "\ufeff" + samples.with_faults(solved).replace("\n", "\r\n"),
        "blank.ipynb": nbformat.writes(HW1.template()),
        "released.ipynb": (RELEASED / "hw1-attacks.ipynb").read_text("utf-8"),
        "released 2.ipynb": (RELEASED.with_name("format-2") / "hw1-attacks.ipynb").read_text(
            "utf-8"
        ),
        "corrupt.ipynb": samples.with_faults(solved)[:5000],
        "other homework.ipynb": nbformat.writes(HW2.template()),
        "pdf only/hw1.pdf": "%PDF",
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content, "utf-8", newline="")
    (folder / "link.ipynb").symlink_to(ROOT / "notebooks/solutions/hw1-attacks.ipynb")
    before, homework = snapshot(folder), dataclasses.replace(HW1, seconds=15)
    batch.grade(homework, folder, results, seed=5)
    assert snapshot(folder) == before
    return homework, folder, results


@pytest.mark.parametrize(
    ("student", "faults"),
    [
        ("slow", SLOW_FAULTS),
        ("messy", OTHER_FAULTS),
        ("Zoë Å", ["stripped metadata"]),
        ("released", []),
        ("released 2", []),
    ],
)
def test_earned_points_are_kept_and_each_fault_is_named(graded, read_grades, student, faults):
    row = read_grades(graded[2])[student]
    assert float(row["autograded"]) == 85 - sum(samples.FAULTS[name][1] for name in faults), row
    assert [name for name in faults if samples.FAULTS[name][2] not in row["status"]] == []


def test_a_blank_scores_zero_and_an_unreadable_file_gets_no_score(graded, read_grades):
    rows = read_grades(graded[2])
    assert (rows["blank"]["autograded"], rows["blank"]["status"]) == ("0", "ok")
    causes = {
        "corrupt": "corrupt",
        "other homework": "not hw1",
        "pdf only": "no notebook",
        "link": "link",
    }
    for student, cause in causes.items():
        assert rows[student]["autograded"] == rows[student]["fgsm"] == ""
        assert rows[student]["status"].startswith("not graded")
        assert cause in rows[student]["status"]


def test_names_stay_text(graded, read_grades):
    row = read_grades(graded[2])[f"'{HOSTILE}"]
    assert (row["autograded"], row["status"], row["file"][0]) == ("85", "ok", "'")
    for page in (row["feedback"], "written-answers.html"):
        assert "<img" not in (graded[2] / page).read_text("utf-8")


def test_feedback_names_mistakes_and_keeps_secrets(graded, read_grades):
    page = (graded[2] / read_grades(graded[2])["blank"]["feedback"]).read_text("utf-8")
    assert "Not written yet." in page
    assert "secret_seed" not in page
    assert "bisection" not in page.lower()


def test_a_second_run_grades_nothing_again(graded, monkeypatch, tmp_path, read_grades):
    homework, folder, first = graded
    results = Path(shutil.copytree(first, tmp_path / "results"))
    monkeypatch.setattr(Sandbox, "process", lambda _: pytest.fail("graded again"))
    batch.grade(homework, folder, results)
    assert read_grades(results) == read_grades(first)


def test_the_summary_counts_mistakes(graded):
    page = (graded[2] / "summary.html").read_text("utf-8")
    assert "7 graded notebooks" in page and "<td>fgsm<td>1<td>Not written yet." in page


@pytest.mark.parametrize(("homework", "total"), [(HW2, 115), (HW3, 80)], ids=["hw2", "hw3"])
def test_the_other_solutions_earn_everything_and_blanks_nothing(homework, total, tmp_path):
    (tmp_path / "class").mkdir()
    shutil.copy(
        RELEASED.with_name("format-2") / f"{homework.name}.ipynb", tmp_path / "class/z.ipynb"
    )
    nbformat.write(homework.template(), tmp_path / "class/blank.ipynb")
    shutil.copy(RELEASED / f"{homework.name}.ipynb", tmp_path / "class/released.ipynb")
    book = batch.grade(homework, tmp_path / "class", tmp_path / "out", seed=9)
    blank, released, solved = (row.result for row in book.rows)
    assert released.points == solved.points, released.comments
    assert released.notes == ["handed out as format 1, ε = 0.1, unlike most of the class"]
    assert (sum(solved.points.values()), solved.notes) == (total, []), solved.comments
    assert set(blank.points.values()) == {0}


def test_student_code_is_confined(tmp_path, monkeypatch):
    (tmp_path / "other.ipynb").write_text("{}")
    monkeypatch.setenv("INSTRUCTOR_SECRET", "1")
    private = [tmp_path / "other.ipynb", ROOT / "book", ROOT / "notebooks", ROOT / "course.yml"]
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        Sandbox((tmp_path,)).process() as process,
    ):

        def error(source):
            try:
                return ask(process, 60, "run", source)
            except Raised as raised:
                return raised.kind

        assert not error("import advhelpers, os, socket; open('scratch', 'w').close()")
        for path in private:
            assert error(f"os.stat({str(path)!r})") == "FileNotFoundError"
        assert error("open(advhelpers.__file__, 'a')") == "OSError"
        assert error("os.environ['INSTRUCTOR_SECRET']") == "KeyError"
        assert (
            error(f"socket.create_connection({server.getsockname()})") == "ConnectionRefusedError"
        )
        with pytest.raises(ProcessLost, match="too many processes"):
            error("[os.spawnlp(os.P_NOWAIT, 'sleep', 'sleep', '60') for _ in range(40)], os.wait()")


def test_grading_stops_without_bubblewrap(tmp_path, monkeypatch):
    (tmp_path / "class").mkdir()
    (tmp_path / "class/a.ipynb").touch()
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SystemExit, match="UNCONFINED=1"):
        batch.grade(HW1, tmp_path / "class", tmp_path / "out")


def test_a_python_that_does_not_start_is_not_blamed_on_bubblewrap(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/bin/false")
    assert Sandbox(()).obstacle().startswith("/bin/false does not start")


def test_written_answers_are_found_without_metadata():
    solved = samples.solved(HW1)
    cells = notebook_of(samples.with_faults(solved, "stripped metadata").encode()).cells
    expected = {f"question-{n}": samples.cell(solved, f"question-{n}").source for n in (1, 2, 3)}
    assert reading.written_answers(cells, HW1.template().cells) == expected


def test_written_answers_are_found_wherever_they_were_typed():
    notebook = HW1.template()
    first, second, third = (samples.cell(notebook, f"question-{n}") for n in (1, 2, 3))
    first.source = "**Question 1:** mine"
    second.update(cell_type="code", source="# also mine")
    notebook.cells[notebook.cells.index(third) - 1].source += " Under the question."
    answers = reading.written_answers(notebook_of(json.dumps(notebook)).cells, HW1.template().cells)
    assert list(answers.values()) == [first.source, second.source, "Under the question."]


def test_a_figure_cell_runs_only_if_the_student_builds_on_it():
    notebook = samples.solved(HW1)
    for extra, runs in (("pass", False), ("print(item.mean())", True)):
        notebook.cells.append(nbformat.v4.new_code_cell(extra))
        steps = plan(notebook_of(json.dumps(notebook)).cells, HW1.template().cells, 0.1)
        assert ("plots.curves" in str(steps)) == runs
