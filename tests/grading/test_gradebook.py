"""Written marks are typed once, and reach the course system."""

import csv
import zipfile

import pytest

from tools.grading.final import finish
from tools.grading.gradebook import Gradebook, Row
from tools.grading.marking import Result
from tools.grading.submissions import Submission


def row(name, id="1", file=None, points=8.0, answer="Because.", system="Canvas", time=""):
    result = Result({"fgsm": points}, {"fgsm": "Passed."}, {"question-1": answer})
    result.notebook = f"{points} {answer}"
    return Row(Submission(name, id, file or f"{name}_{id}_100_a.ipynb", system, time), result)


@pytest.fixture
def run(tmp_path):
    def grade(*rows):
        book = Gradebook.open(tmp_path, Gradebook(tmp_path, "hw1", {"fgsm": 10}, {"question-1": 5}))
        book.update(list(rows))
        book.save()

    return grade


@pytest.fixture
def type_in(tmp_path, read_grades):
    def edit(changes, delimiter=",", encoding="utf-8-sig"):
        lines = read_grades(tmp_path)
        lines = [
            lines.get(name, {"student": name}) | changes.get(name, {}) for name in lines | changes
        ]
        with (tmp_path / "grades.csv").open("w", encoding=encoding, newline="") as file:
            writer = csv.DictWriter(
                file, {k: 0 for line in lines for k in line}, delimiter=delimiter
            )
            writer.writeheader()
            writer.writerows(reversed(lines))

    return edit


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_typed_marks_survive_every_later_run(run, type_in, read_grades, tmp_path, delimiter):
    typed = {"question-1": "4,5", "comment": "- Good,\n“Zoë”", "adjustment": "-1", "tutor": "B"}
    run(row("zoë", "007"), row("bo", "2"))
    type_in({"zoë": typed | {"id": "7"}, "bo": {"fgsm": "10"}}, delimiter)
    for _ in range(2):
        run(row("zoë", "007", points=6), row("bo", "2"))
    (tmp_path / "grades.csv").unlink()
    run(row("zoë", "007", points=7), row("bo", "2"))
    zoe, bo = read_grades(tmp_path).values()
    assert zoe.items() >= (typed | {"comment": "'" + typed["comment"], "autograded": "7"}).items()
    assert (zoe["id"], zoe["status"], bo["autograded"]) == ("007", "ok", "10")
    finish(tmp_path)
    assert read_grades(tmp_path, "final/totals.csv")["zoë"]["total"] == "10.5"


def test_marks_follow_a_resubmission_and_outlast_a_missing_file(
    run, type_in, read_grades, tmp_path
):
    run(row("al"), row("bo", "2"))
    type_in({name: {"question-1": "3"} for name in ("al", "bo")})
    for _ in range(2):
        run(row("al", file="al_1_200_a.ipynb", answer="Changed."))
    al, bo = read_grades(tmp_path).values()
    assert al["question-1"] == bo["question-1"] == "3" and bo["autograded"] == "8"
    assert "changed since" in al["status"] and "no longer" in bo["status"]
    type_in({"al": {"question-1": "4"}})
    run(row("al", file="al_1_200_a.ipynb", answer="Changed."))
    assert read_grades(tmp_path)["al"]["status"] == "ok"


def test_marks_typed_into_the_first_releases_table_are_kept(run, read_grades, tmp_path):
    (tmp_path / "grades.csv").write_text(
        "student,id,file,status,autograded,fgsm,question-1,feedback\n"
        f"al,1,al_1_100_a.ipynb,ok,0,0,5,{row('al').page}\n"
    )
    run(row("al"))
    (al,) = read_grades(tmp_path).values()
    assert (al["question-1"], al["autograded"]) == ("5", "8")


def test_a_table_that_cannot_be_read_is_left_alone(run, type_in, tmp_path):
    run(row("zoë"))
    type_in({"zoë": {"question-1": "3"}}, encoding="cp1252")
    before = (tmp_path / "grades.csv").read_bytes()
    with pytest.raises(SystemExit, match="CSV UTF-8"):
        run(row("zoë"))
    assert (tmp_path / "grades.csv").read_bytes() == before


@pytest.mark.parametrize("mark", ["6", "-1", "4/5", "01-Apr", "nan"])
def test_an_impossible_mark_stops_the_totals(run, type_in, tmp_path, mark):
    run(row("al"))
    type_in({"al": {"question-1": mark}})
    with pytest.raises(SystemExit, match="al: question-1"):
        finish(tmp_path)


def test_the_files_for_the_course_systems(run, type_in, tmp_path):
    moodle = row("Cy D", "77", "Cy D_77_assignsubmission_file/a.ipynb", system="Moodle")
    second = row("silent", "4", "silent_4_101_b.ipynb", 9, answer="")
    run(row("al"), row("unmarked", "2"), row("silent", "4", answer=""), second, moodle)
    by_hand = {"autograded": "5", "question-1": "5"}
    marks = {"al": {"question-1": "4", "comment": "<b>Good"}, "Cy D": {"question-1": "0"}}
    lines = (tmp_path / "grades.csv").read_text("utf-8").splitlines(keepends=True)
    (tmp_path / "grades.csv").write_text("".join(lines[:3] + lines[4:]), "utf-8")
    type_in(marks | {"by mail": by_hand})
    messages = "\n".join(finish(tmp_path, "Homework 1"))
    assert "No total for unmarked" in messages and "ids are unknown: by mail" in messages

    def table(name):
        return list(csv.reader((tmp_path / "final" / name).read_text("utf-8").splitlines()))

    assert table("canvas.csv") == [
        ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", "Homework 1"],
        ["al", "1", "", "", "", "12"],
        ["silent", "4", "", "", "", "9"],
    ]
    assert table("moodle.csv") == [
        ["Identifier", "Full name", "Grade", "Last modified (grade)"],
        ["Participant 77", "Cy D", "8", ""],
    ]
    with zipfile.ZipFile(tmp_path / "final/feedback.zip") as bundle:
        page = bundle.read("al_1_100_feedback.html").decode()
        assert len(bundle.namelist()) == 4
    assert all(part in page for part in ("12 / 15", "8 / 10", "question-1: 4 / 5", "&lt;b&gt;Good"))


def test_of_several_files_the_best_takes_over_the_marks(run, type_in, read_grades, tmp_path):
    old, good, blank = (
        ("al", "1", f"al_1_{n}_a.ipynb", p) for n, p in ((100, 2), (200, 10), (300, 0))
    )
    run(row(*old))
    type_in({"al": {"question-1": "5", "fgsm": "3", "adjustment": "−1"}})
    run(row(*good), row(*blank), row(*old))
    run(row(*good), row(*blank))
    assert "fgsm 3" in (tmp_path / "grades.csv").read_text("utf-8")
    finish(tmp_path)
    assert read_grades(tmp_path, "final/totals.csv")["al"]["total"] == "14"


def test_a_late_folder_adds_to_the_class_and_a_deleted_row_goes(
    run, type_in, read_grades, tmp_path
):
    run(row("al"))
    type_in({"typo": {"autograded": "5"}})
    run(row("late", "2"))
    assert set(read_grades(tmp_path)) == {"al", "typo", "late"}
    table = tmp_path / "grades.csv"
    lines = table.read_text("utf-8").replace("typo", "bo").splitlines(keepends=True)
    table.write_text("".join(line for line in lines if not line.startswith('"al"')), "utf-8")
    run(row("late", "2"))
    assert {name: line["autograded"] for name, line in read_grades(tmp_path).items()} == {
        "late": "8",
        "bo": "5",
    }
