"""Add the written marks, and write the totals, a file for the course system and the feedback."""

import math
import re
import zipfile
from collections import defaultdict
from pathlib import Path

from tools.book.pairs import write_atomically
from tools.grading.gradebook import GONE, Gradebook, Row, as_csv, number, points_text
from tools.grading.reports import feedback


def _check_marks(book: Gradebook) -> None:
    limits = {name: (0.0, worth) for name, worth in (book.tasks | book.questions).items()}
    most = sum(worth for _, worth in limits.values())
    limits |= {"autograded": (0, sum(book.tasks.values())), "adjustment": (-most, most)}
    faults = [
        f"{row.submission.student}: {name} is {row.typed[name]!r}, not from {low:g} to {high:g}."
        for row in book.rows
        for name, (low, high) in limits.items()
        if name in row.typed and not low <= number(row.typed[name]) <= high
    ]
    if faults:
        raise SystemExit("\n".join(["Mend these in grades.csv, and run this again.", *faults]))


def counted_rows(book: Gradebook) -> list[Row]:
    """Of a student's graded notebooks: a marked one, then the latest, then the best."""

    def rank(row: Row) -> tuple[object, ...]:
        is_graded = not math.isnan(book.autograded(row))
        is_marked = bool(row.typed.keys() & book.questions.keys())
        return is_graded, is_marked, GONE not in row.result.notes, bool(row.typed), row.standing

    by_owner = defaultdict(list)
    for row in book.rows:
        by_owner[row.owner].append(row)
    return [max(rows, key=rank) for rows in by_owner.values()]


def _canvas(book: Gradebook, rows: list[Row], column: str) -> list[list[str]]:
    heading = ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", column]
    return [heading, *([*row.owner, "", "", "", points_text(book.total(row))] for row in rows)]


def _moodle(book: Gradebook, rows: list[Row], _column: str) -> list[list[str]]:
    """The offline grading worksheet. Moodle refuses a grade above the assignment's maximum."""
    heading = ["Identifier", "Full name", "Grade", "Last modified (grade)"]
    lines = [
        [f"Participant {r.owner[1]}", r.owner[0], points_text(book.total(r)), ""] for r in rows
    ]
    return [heading, *lines]


def _name_in_bundle(row: Row) -> str:
    """Begin as the course system's own name for the file did, so that it sorts beside it."""
    start = re.match(r"[^/]*?_assignsubmission_file_?|[^/]*?_\d+_\d+_", row.submission.file)
    if start and row.submission.system in ("Canvas", "Moodle"):
        return f"{start[0]}{'/' * (row.submission.system == 'Moodle')}feedback.html"
    return Path(row.page).name


def finish(results: Path, column: str = "") -> list[str]:
    """Write the folder `final`, and return what to tell the instructor."""
    book, folder = Gradebook.open(results), results / "final"
    _check_marks(book)
    rows = counted_rows(book)
    done = [row for row in rows if not math.isnan(book.total(row))]
    totals = [["student", "id", "file", "late", "autograded", "written", "adjustment", "total"]]
    for row in rows:
        written, adjustment = sum(map(row.points, book.questions)), row.typed.get("adjustment", "0")
        points = book.autograded(row), written, number(adjustment), book.total(row)
        totals.append(
            [
                *row.owner,
                row.submission.file,
                row.typed.get("late", row.late),
                *map(points_text, points),
            ]
        )
    write_atomically(folder / "totals.csv", "\ufeff" + as_csv(totals))
    messages = [f"{len(done)} of {len(rows)} students have a total. See {folder}"]
    messages += [
        f"No total for {row.submission.student}: a mark is missing in grades.csv."
        for row in rows
        if math.isnan(book.total(row))
    ]
    counted = {row.page for row in rows}
    for row in book.rows:
        if row.page not in counted and row.typed:
            messages.append(
                f"{row.submission.file} does not count, nor does what you typed for it."
            )
        elif row.page in counted and row.is_marked_before_a_change:
            messages.append(f"The answers in {row.submission.file} changed after you marked them.")
    systems = {row.submission.system for row in rows} & {"Canvas", "Moodle"}
    for system, table in {"Canvas": _canvas, "Moodle": _moodle}.items():
        (path := folder / f"{system.lower()}.csv").unlink(missing_ok=True)
        if system in systems:
            own = [row for row in done if row.submission.system == system]
            write_atomically(path, as_csv(table(book, own, column or book.homework)))
    if strangers := [r.owner[0] for r in done if systems and r.submission.system not in systems]:
        messages.append(f"Enter by hand, as their ids are unknown: {', '.join(strangers)}.")
    with zipfile.ZipFile(folder / "feedback.zip", "w", zipfile.ZIP_DEFLATED) as bundle:
        for row in done:
            bundle.writestr(_name_in_bundle(row), feedback(book, row))
    book.save()
    return messages
