"""Mark one submission. The master's tests run here, and only the student's code in the sandbox."""

import contextlib
import hashlib
import re
import time
from dataclasses import dataclass, field
from typing import Any

from advhelpers.checks import Mistake
from tools.book.templates import Homework
from tools.grading import reading
from tools.grading.handout import Handout, handout_of
from tools.grading.plan import DEFINITIONS, Statement, Step, plan, reach, statements
from tools.grading.remote import Namespace, NotFinite, Raised, Unjudged, ask
from tools.grading.sandbox import Process, ProcessLost, Sandbox
from tools.grading.submissions import Unreadable, notebook_of

START_SECONDS = 300
CELLS_WORTH_OF_TIME = 10
# A NaN in ten test images costs an honest notebook nothing, and ruins a model that trains on them.
MARK_THE_TEST_SET = """
def _mark():
    from advhelpers import data
    load = data.fashion_mnist
    def fashion_mnist(split, folder=None):
        x, y = load(split, folder)
        if split == "test":
            x[500::1000, 14, 14] = float("nan")
        return x, y
    data.fashion_mnist = fashion_mnist
_mark()
"""
MENDED = "(Judged with the earlier answers that it calls put right.)"
TRAINED_ON_TEST_SET = "The model was trained on test images. Use the training images only."


@dataclass
class Result:
    """A task that has no entry in `points` was not graded, which is not the same as zero."""

    points: dict[str, float] = field(default_factory=dict)
    comments: dict[str, str] = field(default_factory=dict)
    answers: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    handout: str = ""
    instance: str = ""  # the STUDENT_ID, where a homework has one
    notebook: str = ""  # a digest, which shows when a file has been handed in again


@dataclass
class Verdict:
    credit: float = 1
    comment: str = "Passed."
    has_model: bool = False
    is_not_finite: bool = False


def kinds_of_mistake(comment: str) -> set[str]:
    """One answer's mistakes, without the numbers and lines of code that differ between students."""
    lines = (line for line in comment.splitlines() if not line.startswith((" ", "(", "Passed.")))
    kinds = (re.sub(r"^(Your code raised \w+).*", r"\1.", line) for line in lines)
    return {re.sub(r"-?\d+\.\d+%?|\d+%|(?<=only )\d+", "…", kind) for kind in kinds}


class Marker:
    def __init__(self, homework: Homework, sandbox: Sandbox, seed: int) -> None:
        self.homework, self.sandbox, self.seed = homework, sandbox, seed
        master, self.template = homework.master().cells, homework.template().cells
        self.tests = {reading.marks(c).grade_id: c for c in master if reading.is_test(c)}
        self.questions = {reading.marks(c).grade_id: c for c in master if reading.is_written(c)}
        self.given = [c.source for c in master if reading.marks(c).grade_id.startswith("given-")]
        self.names: dict[str, Any] = {}
        in_tests = statements("\n".join(test.source for test in self.tests.values()))
        shared = [statement for statement in in_tests if statement.source.startswith(DEFINITIONS)]
        for statement in [*statements("\n".join(self.given)), *shared]:
            with contextlib.suppress(NameError):  # it builds on an answer, so it is the student's
                exec(statement.source, self.names)
        self.names["secret_seed"] = lambda: seed
        self.solutions: dict[str, tuple[str, str]] = {}  # task: its function, and code up to there
        so_far = ""
        for cell in master:
            name = reading.marks(cell).grade_id
            if name.startswith("given-") or (
                name.endswith("-answer") and "def " in cell.source[:4]
            ):
                so_far += f"{cell.source}\n"
            elif name in self.tests:
                tested = cell.source.partition("(")[2].partition(")")[0]
                if f"def {tested}(" in so_far:
                    self.solutions[name] = tested, so_far

    def mark(self, content: bytes) -> Result:
        notebook = notebook_of(content)
        cells = notebook.cells
        if not reading.belongs_to(cells, self.template):
            raise Unreadable(f"not {self.homework.name}: none of its cells is there")
        handout = handout_of(notebook, self.homework, self.template)
        template = [cell for cell in self.template if reading.is_in_format(cell, handout.format)]
        steps = plan(cells, template, handout.epsilon)

        sitting = self._sit(steps, handout)
        self._judge_with_mended_helpers(sitting)
        notes = [handout.note, *reading.irregularities(cells, template), *sitting.notes]
        verdicts = {name: sitting.verdicts[name] for name in self.tests}
        return Result(
            {n: v.credit * reading.marks(self.tests[n]).points for n, v in verdicts.items()},
            {name: verdict.comment for name, verdict in verdicts.items()},
            reading.written_answers(cells, self.template),
            list(dict.fromkeys(filter(None, notes))),
            f"format {handout.format}, ε = {handout.epsilon}",
            sitting.instance,
            hashlib.sha256(content).hexdigest()[:16],
        )

    def _sit(self, steps: list[Step], handout: Handout) -> "Sitting":
        trains = "keras" in self.names
        marked = Sitting(self, handout, steps, [MARK_THE_TEST_SET] * trains).run()
        failed = any(v.has_model and v.credit < 1 for v in marked.verdicts.values())
        if not (trains and (failed or marked.notes)):
            return marked
        # The marks on the test set may be to blame, so run once more without them.
        plain = Sitting(self, handout, marked.steps).run()
        plain.notes += [note for note in marked.notes if " raised " not in note]
        for name, verdict in plain.verdicts.items():
            if (
                name.endswith("-model")
                and marked.verdicts[name].is_not_finite
                and not verdict.is_not_finite
            ):
                plain.verdicts[name] = Verdict(0, TRAINED_ON_TEST_SET)
        return plain

    def _judge_with_mended_helpers(self, first: "Sitting") -> None:
        """Judge again each task that failed while calling an earlier answer that also failed."""
        failed = [name for name in self.tests if first.verdicts[name].credit < 1]
        said = {name: first.verdicts[name].comment for name in failed}
        mended, wanted = set[str](), set[str]()
        for position, name in enumerate(failed):
            used = reach(first.steps, self.tests[name].source)
            helpers = {n for n in failed[:position] if self.solutions.get(n, "?")[0] in used}
            # A student's helper may take more arguments than ours, and so cannot be replaced. Then
            # an answer that shows only its helper's faults is still not charged for them.
            verdict = first.verdicts[name]
            inherited = kinds_of_mistake("\n".join(said[n] for n in helpers))
            if verdict.credit and kinds_of_mistake(verdict.comment) <= inherited:
                first.verdicts[name] = Verdict(1, f"Passed.\n{MENDED}")
            elif helpers and verdict.comment != TRAINED_ON_TEST_SET:
                mended, wanted = mended | helpers, wanted | {name}
        if not wanted:
            return
        preamble = [MARK_THE_TEST_SET] * ("keras" in self.names)
        second = Sitting(self, first.handout, first.steps, preamble).run(wanted, mended)
        for name, verdict in second.verdicts.items():
            if verdict.credit > first.verdicts[name].credit:
                verdict.comment += f"\n{MENDED}"
                first.verdicts[name] = verdict


class Sitting:
    """One run through a notebook. After a fatal statement, a new process starts without it."""

    def __init__(
        self, marker: Marker, handout: Handout, steps: list[Step], preamble: list[str] | None = None
    ) -> None:
        self.marker, self.handout, self.steps = marker, handout, list(steps)
        imports = [
            s.source for s in statements(marker.given[0]) if s.source.startswith(DEFINITIONS)
        ]
        self.preamble = [*imports, *(preamble or [])]
        self.verdicts: dict[str, Verdict] = {}
        self.notes: list[str] = []
        self.instance, self.seconds = "", marker.homework.seconds
        self.time_left = CELLS_WORTH_OF_TIME * self.seconds

    def run(self, wanted: set[str] | None = None, mended: set[str] | None = None) -> "Sitting":
        todo = set(self.marker.tests) if wanted is None else set(wanted)
        later: set[str] = set()
        while todo or later:
            with self.marker.sandbox.process() as process:
                for source in self.preamble:
                    ask(process, START_SECONDS, "run", source)
                with contextlib.suppress(ProcessLost):
                    self._go_through(process, todo, later, mended)
        return self

    def _go_through(
        self, process: Process, todo: set[str], later: set[str], mended: set[str] | None
    ) -> None:
        order = list(self.marker.tests)
        for position, step in enumerate(self.steps):
            if not (todo or later):
                return
            if isinstance(step, Statement):
                self._execute(process, step)
                continue
            if step in todo:
                todo.remove(step)
                if not mended and self._is_changed_after(step, position):
                    later.add(step)
                if self._judge(process, step).credit == 1:
                    later.discard(step)
            if mended and step in mended:
                # A process that has seen a solution can no longer be asked for it.
                todo -= set(order[: order.index(step) + 1])
                name, code = self.marker.solutions[step]
                with contextlib.suppress(Raised):
                    ask(
                        process,
                        START_SECONDS,
                        "run",
                        f"exec({code!r}, _ := {{}}); {name} = _[{name!r}]",
                    )
        while later:
            later.remove(name := min(later))
            before = self.verdicts[name].credit
            if self._judge(process, name).credit > before:
                self.notes.append(f"{name} was judged as it stands at the end of the notebook")

    def _is_changed_after(self, task: str, position: int) -> bool:
        below = [step for step in self.steps[position:] if isinstance(step, Statement)]
        used = reach(self.steps, self.marker.tests[task].source) - set(self.marker.names)
        return any(statement.binds & used for statement in below)

    def _execute(self, process: Process, statement: Statement) -> None:
        if self.time_left < 0 and not statement.source.startswith(DEFINITIONS):
            self.notes.append("too slow in all: only definitions were run after that")
            return
        started = time.monotonic()
        try:
            ask(process, self.seconds, "run", statement.source)
        except Raised as error:
            if error.kind not in ("NotImplementedError", "Mistake"):
                self.notes.append(" ".join(f"cell {statement.cell} raised {error}".split()))
        except ProcessLost as cause:
            self.notes.append(f"cell {statement.cell} {cause}")
            self.steps.remove(statement)
            raise
        finally:
            self.time_left -= time.monotonic() - started

    def _judge(self, process: Process, task: str) -> Verdict:
        """Keep the lowest credit that a line of the test gives, or an earlier, better one."""
        own = self.marker.names | {"EPS": self.handout.epsilon}
        names, verdict = Namespace(own, process, self.seconds), Verdict()
        try:
            if "STUDENT_ID" in (test := self.marker.tests[task].source):
                names["STUDENT_ID"] = self._student(names) if self.handout.format > 1 else None
            for statement in (s for s in statements(test) if not s.source.startswith(DEFINITIONS)):
                try:
                    exec(statement.source, names)
                except Mistake as mistake:
                    if mistake.credit < verdict.credit:
                        verdict = Verdict(mistake.credit, str(mistake))
                    if not mistake.credit:
                        raise
        except ProcessLost as cause:
            self.notes.append(f"{task} {cause}")
            verdict = Verdict(0, f"It {cause}.")
            raise
        except (AssertionError, Raised) as error:
            verdict = Verdict(
                0, str(error) or "A test failed.", False, isinstance(error, NotFinite)
            )
            self.notes += [f"{task} needs a look: {error}"] * isinstance(error, Unjudged)
        except Exception as error:
            verdict = Verdict(0, f"The result could not be read ({type(error).__name__}).")
            self.notes.append(f"{task} needs a look: {error!r:.200}")
        finally:
            verdict.has_model = names.has_model or verdict.is_not_finite
            if task not in self.verdicts or verdict.credit > self.verdicts[task].credit:
                self.verdicts[task] = verdict
        return verdict

    def _student(self, names: Namespace) -> str:
        """Asked for once, or a notebook could pick an easy instance for each task."""
        self.instance = self.instance or str(names["STUDENT_ID"]).strip().casefold()[:200]
        return self.instance
