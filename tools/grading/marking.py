"""Run one submission and mark it.

The master's given cells run first, then the student's own cells, then the master's tests. The
student's copies of the tests never run. After a fatal line, a new kernel picks up without it.
"""

import time
from dataclasses import dataclass, field

from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_output
from nbgrader.utils import determine_grade

from tools.book.templates import Homework
from tools.grading import reading
from tools.grading.sandbox import Kernel, KernelLost, Sandbox
from tools.grading.submissions import Unreadable, cells_of

START_SECONDS = 300
CELLS_WORTH_OF_TIME = 10
# Undoes a student's changes to the checks, and to the names that the tests call them by.
FRESH_CHECKS = """
import os, sys
for _name in [_name for _name in sys.modules if _name.startswith("advhelpers.checks")]:
    del sys.modules[_name]
os.environ.update(ADVHELPERS_SEED="{seed}", ADVHELPERS_RECORD="1")
from advhelpers.checks import {module}, secret_seed
EPS = {epsilon}
"""


@dataclass
class Result:
    """A task that has no entry in `points` was not graded, which is not the same as zero."""

    points: dict[str, float] = field(default_factory=dict)
    comments: dict[str, str] = field(default_factory=dict)
    answers: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class Marker:
    def __init__(self, homework: Homework, sandbox: Sandbox, seed: int) -> None:
        self.homework, self.sandbox = homework, sandbox
        master, self.template = homework.master().cells, homework.template().cells
        self.tests = {reading.marks(c).grade_id: c for c in master if reading.is_test(c)}
        self.questions = {reading.marks(c).grade_id: c for c in master if reading.is_written(c)}
        self.given = [c.source for c in master if reading.marks(c).grade_id.startswith("given-")]
        module = homework.name.split("-")[0]
        self.fresh_checks = FRESH_CHECKS.format(seed=seed, module=module, epsilon=homework.epsilon)

    def mark(self, content: bytes) -> Result:
        cells = cells_of(content)
        if not reading.belongs_to(cells, self.template):
            raise Unreadable(f"not {self.homework.name}: none of its cells is there")
        result = Result(
            answers=reading.written_answers(cells, self.template),
            notes=reading.irregularities(cells, self.template),
        )
        code = reading.code_to_run(cells, self.template)
        deadline = time.monotonic() + CELLS_WORTH_OF_TIME * self.homework.seconds
        while len(result.points) < len(self.tests):
            with self.sandbox.kernel() as kernel:
                started = time.monotonic()
                self._prepare(kernel)
                deadline += time.monotonic() - started
                if self._run_own_cells(kernel, code, result, deadline):
                    self._run_tests(kernel, result)
        result.notes = list(dict.fromkeys(result.notes))
        return result

    def _prepare(self, kernel: Kernel) -> None:
        for source in self.given:
            if errors := kernel.run(source, START_SECONDS):
                raise RuntimeError(f"a given cell raised {errors[0].ename}: {errors[0].evalue}")

    def _run_own_cells(
        self, kernel: Kernel, code: dict[int, list[str]], result: Result, deadline: float
    ) -> bool:
        """Return whether the kernel survived. A statement that ends it is taken out of `code`."""
        for number, parts in code.items():
            for part in parts:
                if time.monotonic() > deadline and not reading.definitions_only([part]):
                    result.notes.append("too slow in all: only definitions were run after that")
                    continue
                try:
                    errors = kernel.run(part, self.homework.seconds)
                except KernelLost as cause:
                    result.notes.append(f"cell {number} {cause}")
                    parts.remove(part)
                    return False
                if errors and errors[0].ename not in ("NotImplementedError", "Mistake"):
                    result.notes.append(f"cell {number} raised {_describe(errors[0])}")
        return True

    def _run_tests(self, kernel: Kernel, result: Result) -> None:
        for name, test in self.tests.items():
            if name in result.points:
                continue
            lost = False
            try:
                # A test runs its check twice: on the visible inputs and the hidden ones.
                errors = kernel.run(self.fresh_checks + test.source, 2 * self.homework.seconds)
            except KernelLost as cause:
                result.notes.append(f"{name} {cause}")
                lost, errors = True, [new_output("error", ename="Mistake", evalue=f"It {cause}.")]
            graded = new_code_cell(test.source, metadata=test.metadata, outputs=errors)
            result.points[name] = determine_grade(graded)[0]
            result.comments[name] = _describe(errors[0]) if errors else "Passed."
            if lost:
                return


def _describe(error: NotebookNode) -> str:
    text = error.evalue if error.ename == "Mistake" else f"{error.ename}: {error.evalue}"
    return " ".join(text.encode(errors="replace").decode().split())
