"""Grade a class on all cores, keeping each result so that an interrupted run can resume."""

import contextlib
import dataclasses
import hashlib
import json
import os
import secrets
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from unittest.mock import patch

import psutil
import torch
from tqdm import tqdm

from tools.book.pairs import write_atomically
from tools.book.templates import Homework
from tools.grading.gradebook import Gradebook, Row
from tools.grading.marking import Marker, Result
from tools.grading.reading import marks
from tools.grading.reports import write_reports
from tools.grading.sandbox import MEMORY_BYTES, STOPPING, Sandbox
from tools.grading.submissions import Submission, Unreadable, find_submissions
from tools.project import ROOT


def _seed(chosen: int | None, results: Path) -> int:
    """Keep the seed with the results, so that a late submission gets the same tests."""
    file = results / "seed.txt"
    if chosen is None:
        chosen = int(file.read_text()) if file.exists() else secrets.randbelow(10**9)
    write_atomically(file, f"{chosen}\n")
    return chosen


def _rules_digest(marker: Marker) -> bytes:
    """Changes with anything but the submission that could change a mark."""
    tests = [(test.source, test.metadata) for test in marker.tests.values()]
    settings = marker.seed, marker.homework.epsilon, marker.homework.handed_out()
    rules = [tests, marker.given, marker.solutions, settings, marker.homework.seconds]
    digest = hashlib.sha256(json.dumps(rules).encode())
    for pattern in ("advhelpers/**/*.py", "advhelpers/checkpoints/*", "tools/grading/*.py"):
        for path in sorted(ROOT.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.digest()


def _grade_one(marker: Marker, submission: Submission, rules: bytes, progress: Path) -> Result:
    try:
        content = submission.content()
        key = hashlib.sha256(rules + submission.file.encode() + content).hexdigest()
        saved = progress / f"{key}.json"
        if not saved.exists():
            write_atomically(saved, json.dumps(dataclasses.asdict(marker.mark(content))))
        return Result(**json.loads(saved.read_bytes()))
    except Unreadable as cause:
        return Result(notes=[str(cause)])
    except Exception as error:  # not saved, so the next run tries again
        return Result(notes=[f"the grader failed ({type(error).__name__}: {error})"])


def _compare(rows: list[Row]) -> None:
    """Note what shows only beside the rest of the class."""
    owners = Counter(row.owner for row in rows)
    instances = Counter(instance for _, instance in {(r.owner, r.result.instance) for r in rows})
    handouts = Counter(row.result.handout for row in rows if row.result.handout)
    for row in rows:
        result = row.result
        if owners[row.owner] > 1:
            result.notes.append(f"one of {owners[row.owner]} notebooks under this name")
        if result.instance and instances[result.instance] > 1:
            result.notes.append("its STUDENT_ID is also another student's")
        others = (count for handout, count in handouts.items() if handout != result.handout)
        if 0 < handouts[result.handout] <= max(others, default=0):
            result.notes.append(f"handed out as {result.handout}, unlike most of the class")


def _grade_all(marker: Marker, submissions: list[Submission], progress: Path) -> list[Result]:
    rules, threads = _rules_digest(marker), torch.get_num_threads()
    workers = min(psutil.cpu_count() or 1, max(1, psutil.virtual_memory().total // MEMORY_BYTES))
    STOPPING.clear()
    with contextlib.ExitStack() as stack:
        # The checks must raise and not print, and each judge has a core to share with its student.
        stack.enter_context(patch.dict(os.environ, ADVHELPERS_RECORD="1"))
        stack.enter_context(contextlib.redirect_stdout(None))
        stack.callback(torch.set_num_threads, threads)
        pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(1,))
        stack.enter_context(pool)
        jobs = [pool.submit(_grade_one, marker, each, rules, progress) for each in submissions]
        try:
            for _ in tqdm(as_completed(jobs), total=len(jobs), unit=" notebook"):
                pass
        except KeyboardInterrupt:
            STOPPING.set()
            pool.shutdown(cancel_futures=True)
            raise SystemExit("Interrupted. Run the same command to carry on.") from None
    return [job.result() for job in jobs]


def grade(
    homework: Homework, source: Path, results: Path, seed: int | None = None, confined: bool = True
) -> Gradebook:
    source, results = source.expanduser().resolve(), results.expanduser().resolve()
    if results.is_relative_to(source):
        raise SystemExit("The results would land among the submissions. Set RESULTS elsewhere.")
    if not (submissions := find_submissions(source)):
        raise SystemExit(f"{source} holds no submissions.")
    sandbox = Sandbox((source, results), confined)
    if obstacle := sandbox.obstacle():
        raise SystemExit(f"Nothing was graded: {obstacle}")
    marker = Marker(homework, sandbox, _seed(seed, results))
    tasks, questions = (
        {name: marks(cell).points for name, cell in cells.items()}
        for cells in (marker.tests, marker.questions)
    )
    empty = Gradebook(results, homework.name, tasks, questions)
    Gradebook.open(results, empty)  # a damaged table is better found before the wait than after
    graded = zip(submissions, _grade_all(marker, submissions, results / "progress"), strict=True)
    rows = [Row(each, result, each.lateness(homework.deadline())) for each, result in graded]
    _compare(rows)
    book = dataclasses.replace(Gradebook.open(results, empty), tasks=tasks, questions=questions)
    book.update(rows)
    write_reports(marker, book)
    return book
