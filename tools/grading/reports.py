"""The pages: feedback for each student, and the written answers and a summary of the class."""

import itertools
import math
from collections import Counter
from html import escape

from tools.book.pairs import write_atomically
from tools.grading.gradebook import GONE, Gradebook, Row
from tools.grading.marking import Marker, kinds_of_mistake
from tools.grading.reading import marks

# Notes that speak of other students, or of a suspicion, stay out of a student's feedback.
FOR_THE_INSTRUCTOR = ("the code ", "its STUDENT_ID", "handed out as", GONE)
PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 46em; margin: 2em auto; padding: 0 1em }}
table {{ border-collapse: collapse; width: 100% }} h1, p, li {{ overflow-wrap: anywhere }}
td, th {{ text-align: left; vertical-align: top; padding: 6px 8px; border-bottom: 1px solid #ccc }}
td:nth-child(2) {{ white-space: nowrap }}
td:last-child {{ overflow-wrap: anywhere; white-space: pre-line }}
blockquote {{ white-space: pre-wrap; margin: 0; padding-left: 1em; border-left: 3px solid #0072b2 }}
</style>
<h1>{title}</h1>
{body}
</html>
"""


def _quote(answer: str) -> str:
    return f"<blockquote>{escape(answer)}</blockquote>" if answer else "<p>No answer found.</p>"


def _out_of(points: float, worth: float) -> str:
    return "not yet marked" if math.isnan(points) else f"{points:g} / {worth:g}"


def feedback(book: Gradebook, row: Row) -> str:
    result, typed = row.result, row.typed
    worth = book.tasks | book.questions
    extra = sum(points for name, points in worth.items() if name.startswith("extra-"))
    body = [f"<p>{escape(row.submission.file)}{f' ({row.late})' * bool(row.late)}</p>"]
    if not math.isnan(total := book.total(row)):
        body.append(f"<p><b>Total: {_out_of(total, sum(worth.values()) - extra)}</b></p>")
    if "adjustment" in typed:
        body.append(f"<p>That includes an adjustment of {escape(typed['adjustment'])}.</p>")
    if "comment" in typed:
        body.append(_quote(typed["comment"]))
    if result.points:
        autograded = _out_of(book.autograded(row), sum(book.tasks.values()) - extra)
        body.append(
            f"<h2>Code: {autograded}</h2>"
            f"{f'<p>Extra credit can add up to {extra:g}.</p>' * bool(extra)}"
            "<table><tr><th>Task<th>Points<th>Comment"
        )
        for name, comment in result.comments.items():
            comment = "Set by the instructor." if name in typed else comment
            points = _out_of(row.points(name), worth[name])
            body.append(f"<tr><td>{escape(name)}<td>{points}<td>{escape(comment)}")
        body.append("</table>")
    elif not math.isnan(book.autograded(row)):
        body.append(
            f"<h2>Code: {_out_of(book.autograded(row), sum(book.tasks.values()) - extra)}</h2>"
        )
    else:
        body.append("<p><b>This file could not be graded automatically.</b></p>")
    for name in (name for name in book.questions if name in result.answers or name in typed):
        body.append(f"<h2>{escape(name)}: {_out_of(row.points(name), worth[name])}</h2>")
        body.append(_quote(result.answers[name]) if name in result.answers else "")
    if notes := [note for note in result.notes if not note.startswith(FOR_THE_INSTRUCTOR)]:
        body += ["<h2>Notes</h2><ul>", *(f"<li>{escape(note)}" for note in notes), "</ul>"]
    title = escape(f"{book.homework}: {row.submission.student}")
    return PAGE.format(title=title, body="\n".join(body))


def _written(marker: Marker, book: Gradebook) -> str:
    body = []
    for question, answer_cell in itertools.pairwise(marker.template):
        if (name := marks(answer_cell).grade_id) in marker.questions:
            body.append(f"<h2>{escape(name)}</h2><p>{escape(question.source.replace('*', ''))}</p>")
            body.append(f"<p><b>Model answer.</b> {escape(marker.questions[name].source)}</p>")
            for row in book.rows:
                body.append(
                    f"<h3>{escape(row.submission.student)}: {escape(row.submission.file)}</h3>"
                )
                body.append(_quote(row.result.answers.get(name, "")))
    return PAGE.format(title=escape(f"{book.homework}: written answers"), body="\n".join(body))


def _summary(book: Gradebook) -> str:
    results = [row.result for row in book.rows if row.result.points]
    mistakes = Counter(
        (task, kind)
        for result in results
        for task, comment in result.comments.items()
        for kind in sorted(kinds_of_mistake(comment))
    )
    body = [f"<p>{len(results)} graded notebooks.</p><h2>The commonest mistakes</h2>"]
    body.append("<table><tr><th>Task<th>Notebooks<th>Mistake")
    for (task, kind), count in mistakes.most_common(12):
        body.append(f"<tr><td>{escape(task)}<td>{count}<td>{escape(kind)}")
    body.append("</table><h2>By task</h2><table><tr><th>Task<th>Mean<th>Full marks")
    for task, worth in book.tasks.items() if results else ():
        points = [result.points.get(task, 0) for result in results]
        mean = _out_of(round(sum(points) / len(points), 1), worth)
        body.append(f"<tr><td>{escape(task)}<td>{mean}<td>{points.count(worth)}")
    title = escape(f"{book.homework}: class summary")
    return PAGE.format(title=title, body="\n".join([*body, "</table>"]))


def write_reports(marker: Marker, book: Gradebook) -> None:
    book.save()
    for row in book.rows:
        write_atomically(book.folder / row.page, feedback(book, row))
    write_atomically(book.folder / "written-answers.html", _written(marker, book))
    write_atomically(book.folder / "summary.html", _summary(book))
