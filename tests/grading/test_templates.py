"""course.yml, and the templates that are made from it."""

import dataclasses
import json
import shutil

import nbformat
import pytest
import torch
import torch.nn.functional as F

from advhelpers.checks import Mistake, hw1
from tools.book.templates import all_homework
from tools.grading.reading import is_written
from tools.project import ROOT, SITE, BookError

HW1, HW2, HW3 = all_homework()
EVERY_HOMEWORK = pytest.mark.parametrize("homework", all_homework(), ids=lambda h: h.name)


@EVERY_HOMEWORK
def test_the_template_is_current_and_leaks_nothing(homework):
    template = nbformat.read(homework.template_path, as_version=4)
    assert template == homework.template(), "Run `make notebooks`."
    assert not any(cell.get("outputs") for cell in template.cells)
    published = json.dumps(template) + (
        SITE / f"notebooks/homework/{homework.name}.html"
    ).read_text("utf-8")
    for secret in ("BEGIN SOLUTION", "HIDDEN TESTS", "secret_seed()", "expected=", "_faults"):
        assert secret not in published
    assert published.count("What to hand in") > 1
    for answer in filter(is_written, homework.master().cells):
        assert answer.source[:40] not in published
    assert not list(SITE.rglob("solutions"))


@pytest.mark.parametrize("typo", ["BEGIN HIDDEN TEST", "Begin hidden tests", "BEGN HIDDEN TESTS"])
def test_a_mistyped_marker_publishes_nothing(tmp_path, typo):
    name = f"notebooks/solutions/{HW1.name}.ipynb"
    (tmp_path / name).parent.mkdir(parents=True)
    master = (HW1.root / name).read_text("utf-8")
    (tmp_path / name).write_text(master.replace("BEGIN HIDDEN TESTS", typo, 1), "utf-8")
    with pytest.raises(SystemExit, match="mistyped"):
        dataclasses.replace(HW1, root=tmp_path).template()


def test_course_settings_reach_the_template():
    changed = dataclasses.replace(HW2, course="ML <b>", due="2027-03-01", epsilon=0.05)
    text = "\n".join(cell.source for cell in changed.template().cells)
    assert r"ML \<b\> · due 2027-03-01" in text
    assert "EPS = 0.05" in text
    assert "EPS = 0.1" not in text


def test_the_broken_attacks_of_hw1_earn_nothing(chapter_code):
    given = chapter_code("solutions/hw1-attacks", "broken", torch=torch, F=F)
    for name in ("l2_pgd", "targeted_pgd", "least_likely_step"):
        with pytest.raises(Mistake, match=r"whole batch|random start|in place") as caught:
            getattr(hw1, name)(given[f"broken_{name}"])
        assert caught.value.credit == 0


COURSE = """course: Title
epsilon: 0.1
homework:
  hw1-attacks:
    due: Monday
    seconds: 30
"""


@pytest.fixture
def typed(tmp_path):
    shutil.copytree(ROOT / "notebooks/solutions", tmp_path / "notebooks/solutions")

    def read(old, new):
        assert old in COURSE
        (tmp_path / "course.yml").write_text(COURSE.replace(old, new), "utf-8")
        (homework,) = all_homework(tmp_path)
        return homework

    return read


TITLES = [
    "CS 101: Security",
    "Lab #2",
    "C# for ML",
    "[Spring] ML",
    "*ML* & co",
    "No",
    "2027",
    "@ML",
]
TITLES += ["'Tis ML", '"Deep" Learning', "100%", "Élan – 機械学習", "{x}", "- a", r"a\b", "ML:"]


@pytest.mark.parametrize("title", TITLES)
def test_a_title_is_the_rest_of_its_line(typed, title):
    assert typed("Title", title).course == title


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *(("Title", f"{a}Title{b}") for a, b in ("“”", "‘’", '""', "''", "„“")),
        ("Title", '"Title"  # a comment'),
        ("Title", ">\n  Title"),
        ("  ", "\t"),
        ("  ", "\xa0\xa0"),
        ("  ", "    "),
        ("\n", "  \r\n"),
        ("course", "\ufeffCourse"),
        (": ", ":"),
        *(("0.1", value) for value in ("0,1", ".1", "“0.1”", "1e-1", "1/10", "0.1 # budget")),
        *(("30", value) for value in ("30s", "30 s", "30.0")),
        ("\n    due: Monday\n    seconds: 30", " {due: Monday, seconds: 30}"),
    ],
)
def test_other_ways_of_typing_mean_the_same(typed, old, new):
    assert typed(old, new) == typed("", "")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Title", "Lab # 2", "line 1: is # part"),
        ("Title", "", "line 1: course must be"),
        *(
            ("30", value, "line 6: seconds must")
            for value in ("0", "-5", "nan", "1,000", "[1]", "")
        ),
        *(("0.1", value, "line 2: epsilon must") for value in ("0.3", "8/255", "1/0", "ten")),
        ("epsilon", "epsilion", "line 2: expected .*epsilion"),
        ("hw1-attacks", "hw1", "line 4: expected hw1-attacks"),
        ("    seconds", "seconds", "line 6: .*indented"),
        ("    seconds", "   seconds", "line 6: .*indented"),
        ("    seconds: 30\n", "", "seconds is missing"),
        ("epsilon: 0.1", "epsilon: 0.1\nepsilon: 0.05", "line 3: epsilon is given twice"),
        (COURSE, "", "course is missing"),
    ],
)
def test_what_is_unclear_is_named_with_its_line(typed, old, new, message):
    with pytest.raises(BookError, match=message):
        typed(old, new)
