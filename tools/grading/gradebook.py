"""grades.csv, in which the instructor types, and marks.json, which remembers what was typed."""

import csv
import dataclasses
import hashlib
import io
import json
import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from tools.book.pairs import digest, write_atomically
from tools.grading.marking import Result
from tools.grading.submissions import Submission

FORMAT = 1
OURS = ("student", "id", "file", "status", "feedback", "instance")
BY_HAND = "typed into grades.csv"
GONE = "no longer among the submissions: delete this row to drop it"


def as_text(value: str) -> str:
    """Stop a spreadsheet from reading text as a formula."""
    is_formula = re.match(r"\s*[=+\-@]|[\t\r]", value) and not re.fullmatch(r"[+-][\d.,]+", value)
    return f"'{value}" if is_formula else value


def as_csv(lines: list[list[str]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writerows([as_text(value) for value in line] for line in lines)
    return text.getvalue()


def number(text: str) -> float:
    """Read 4.5 or 4,5. Anything else is NaN."""
    text = text.replace("−", "-")
    return float(text.replace(",", ".")) if re.fullmatch(r"[+-]?\d*[.,]?\d+", text) else math.nan


def points_text(points: float) -> str:
    return "" if math.isnan(points) else f"{points:g}"


@dataclass
class Row:
    submission: Submission
    result: Result
    late: str = ""
    typed: dict[str, str] = field(default_factory=dict)
    typed_for: str = ""  # a digest of the written answers as they were when they were marked

    @property
    def owner(self) -> tuple[str, str]:
        return self.submission.student, self.submission.id

    @property
    def page(self) -> str:
        """Names the feedback, and so the row: a spreadsheet changes names and ids, but not this."""
        readable = re.sub(r"\W+", "-", self.submission.student).strip("-")[:40]
        code = hashlib.sha256(self.submission.file.encode()).hexdigest()[:8]
        return f"feedback/{readable}-{code}.html"

    @property
    def is_marked_before_a_change(self) -> bool:
        return self.typed_for not in ("", digest(self.result.answers))

    @property
    def standing(self) -> tuple[bool, str, float]:
        """Orders one student's notebooks: a graded one, then the latest, then the best."""
        return bool(self.result.points), self.submission.time, sum(self.result.points.values())

    @property
    def status(self) -> str:
        notes = list(self.result.notes)
        if self.is_marked_before_a_change:
            notes.append("the written answers have changed since they were marked")
        verdict = "not graded" if not self.result.points else "check" if notes else "ok"
        return f"{verdict}: {'; '.join(notes)}" if notes else verdict

    def points(self, name: str) -> float:
        """Return what was typed, or else what was earned. NaN means that there is no mark."""
        if name in self.typed:
            return number(self.typed[name])
        return self.result.points.get(name, 0 if self.result.answers.get(name) == "" else math.nan)


@dataclass
class Gradebook:
    folder: Path
    homework: str
    tasks: dict[str, float]  # with what each is worth
    questions: dict[str, float]
    rows: list[Row] = field(default_factory=list)

    @classmethod
    def open(cls, folder: Path, new: "Gradebook | None" = None) -> "Gradebook":
        """Return the results of the last run, with all that has been typed in since."""
        if (saved := folder / "marks.json").exists():
            state = json.loads(saved.read_bytes())
            if state.pop("format") > FORMAT:
                raise SystemExit(f"{saved} was written by a later version of the book. Use that.")
            rows = [
                Row(Submission(**row.pop("submission")), Result(**row.pop("result")), **row)
                for row in state.pop("rows")
            ]
            book = cls(folder, rows=rows, **state)
        elif new:
            book = dataclasses.replace(new, rows=[])
        else:
            raise SystemExit(f"{folder} holds no results. Run `make grade` first.")
        if new and book.homework != new.homework:
            raise SystemExit(f"{folder} holds the marks of {book.homework}. Set RESULTS elsewhere.")
        book.read_table()
        return book

    def autograded(self, row: Row) -> float:
        return (
            row.points("autograded")
            if "autograded" in row.typed
            else sum(map(row.points, self.tasks))
        )

    def total(self, row: Row) -> float:
        written = sum(map(row.points, self.questions))
        return self.autograded(row) + written + number(row.typed.get("adjustment", "0"))

    def _cells(self, row: Row) -> dict[str, str]:
        points = {"autograded": self.autograded(row)} | {n: row.points(n) for n in self.tasks}
        return {
            **{"student": row.submission.student, "id": row.submission.id},
            **{"file": row.submission.file, "status": row.status},
            **{name: points_text(value) for name, value in points.items()},
            **dict.fromkeys(self.questions, ""),
            **{"feedback": "" if row.submission.system == BY_HAND else row.page},
            **{"late": row.late, "adjustment": "", "comment": ""},
            **({"instance": row.result.instance} if row.result.instance else {}),
            **row.typed,
        }

    def _lines(self) -> list[dict[str, str]]:
        table = self.folder / "grades.csv"
        try:
            text = table.read_text("utf-8-sig") if table.exists() else ""
        except UnicodeDecodeError:
            raise SystemExit(f'{table} is not UTF-8. Save it again as "CSV UTF-8".') from None
        separator = re.match(r"[^,;\t]*([,;\t]?)", text)[1] or ","  # type: ignore[index]
        reader = csv.DictReader(io.StringIO(text), delimiter=separator, restval="")
        lines = list(reader)
        if text.strip() and not {"student", "feedback"} <= set(reader.fieldnames or ()):
            raise SystemExit(
                f"The first line of {table} lacks `student` or `feedback`. Restore it."
            )
        for count, line in enumerate(lines, start=2):
            if any(line.pop(None, [])) or line.pop("", ""):
                raise SystemExit(f"{table}, row {count}: a value has no heading above it.")
        # Without the apostrophe that `as_text` put there.
        return [
            {k: re.sub(r"^'(?=\s*[=+\-@])", "", v).strip() for k, v in x.items()} for x in lines
        ]

    def read_table(self) -> None:
        if not (lines := [line for line in self._lines() if any(line.values())]):
            return
        listed = {line["feedback"] for line in lines}
        # Rows that only the instructor keeps alive go when they are deleted.
        self.rows = [
            row
            for row in self.rows
            if row.page in listed
            or not (row.submission.system == BY_HAND or GONE in row.result.notes)
        ]
        rows, seen = {row.page: row for row in self.rows}, set()
        for line in lines:
            is_first_release = bool(line["feedback"]) and line["feedback"] not in rows
            if not (row := rows.get(line["feedback"])):
                name, system = line["student"], "" if is_first_release else BY_HAND
                owner = Submission(name, line.get("id", ""), line.get("file") or name, system)
                self.rows.append(row := Row(owner, Result()))
            if row.page in seen:
                raise SystemExit(f"grades.csv has two rows for {row.submission.file}. Delete one.")
            seen.add(row.page)
            # Without marks.json, points that were typed cannot be told from those that were earned.
            ignored = (*OURS, "autograded", *self.tasks) if is_first_release else OURS
            before, written = dict(row.typed), self._cells(row)
            for name, value in line.items():
                old = written.get(name, "")
                if name not in ignored and value != old and number(value) != number(old):
                    row.typed[name] = value
            row.typed = {name: value for name, value in row.typed.items() if value}
            is_marked = any(before.get(name) != row.typed.get(name) for name in self.questions)
            if is_marked and not is_first_release:
                row.typed_for = digest(row.result.answers)

    def _hand_on(self, old: Row, heir: Row) -> None:
        """Points typed for other code would overrule the new, so they move to a column aside."""
        heir.typed, heir.typed_for = dict(old.typed), old.typed_for
        stale = [name for name in ("autograded", *self.tasks) if name in old.typed]
        if stale and old.result.notebook != heir.result.notebook:
            aside = (f"{name} {heir.typed.pop(name)}" for name in stale)
            heir.typed["typed for an earlier notebook"] = ", ".join(aside)

    def update(self, rows: list[Row]) -> None:
        """Take in new results. Typed marks follow their file, or else their student."""
        by_page, by_owner = {row.page: row for row in rows}, defaultdict(list)
        for row in rows:
            by_owner[row.owner].append(row)
        gone = []
        for old in sorted(self.rows, key=lambda row: row.page not in by_page):
            free = [row for row in by_owner[old.owner] if not row.typed]
            if heir := by_page.get(old.page) or max(free, key=lambda r: r.standing, default=None):
                self._hand_on(old, heir)
            elif old.typed or (old.result.points and not by_owner[old.owner]):
                is_told = GONE in old.result.notes or old.submission.system == BY_HAND
                old.result.notes += [] if is_told else [GONE]
                gone.append(old)
        self.rows = [*rows, *gone]

    def save(self) -> None:
        cells = [self._cells(row) for row in self.rows]
        columns = list(dict.fromkeys(name for line in cells for name in line))
        table = as_csv([columns, *([line.get(name, "") for name in columns] for line in cells)])
        rows = [
            dataclasses.asdict(
                dataclasses.replace(r, submission=dataclasses.replace(r.submission, opener=None))
            )
            for r in self.rows
        ]
        state = {"format": FORMAT, "homework": self.homework, "rows": rows}
        state |= {"tasks": self.tasks, "questions": self.questions}
        write_atomically(self.folder / "marks.json", json.dumps(state, indent=1))
        write_atomically(self.folder / "grades.csv", "\ufeff" + table)  # tells Excel it is UTF-8
