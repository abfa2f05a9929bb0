"""Whose notebook is whose, in what each course system hands the instructor."""

import io
import shutil
import zipfile
from datetime import datetime

import pytest

from tools.grading import submissions
from tools.grading.submissions import Unreadable, find_submissions

DEADLINE = datetime(2027, 3, 1, 17).astimezone()
UTC = DEADLINE.astimezone(datetime.fromisoformat("2027-01-01T00:00Z").tzinfo)
GRADESCOPE = f"""---
submission_11:
  :submitters:
  - :name: Student One
    :sid: '007'
    :email: one@example.org
  :created_at: {UTC:%Y-%m-%d %H}:{UTC.minute + 6:02}:00.000000000 Z
submission_12:
  :submitters:
  - :name: Student Two
    :sid:
    :email: two@example.org
  :created_at: 2027-02-01 10:00:00.123456000 -08:00
"""


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


# For each system: {file: its owner's name, id and lateness, or else the file's content}.
LAYOUTS = {
    "Canvas": {
        "onestudent_123_45678_hw1-1.ipynb": ("onestudent", "123", ""),
        "twostudent_LATE_124_45679_one_9_1000_hw1.ipynb": ("twostudent", "124", "late"),
        "threestudent_125_45680_hw_x_attempt_2027-01-01-01-01-01_a.ipynb": (
            "threestudent",
            "125",
            "",
        ),
        "fourstudent_126_link.html": ("fourstudent", "126", ""),
    },
    "anonymous Canvas": {
        "anon_Ab3dE_45678_hw1.ipynb": ("anon_Ab3dE", "", ""),
        "LATE_anon_12345_45679_hw1.ipynb": ("anon_12345", "", "late"),
    },
    "Moodle": {
        "A B_77_assignsubmission_file_hw1.IPYNB": ("A B", "77", ""),
        "Zoë Å_78_assignsubmission_file/other_1_2000_hw1.ipynb": ("Zoë Å", "78", ""),
        "Zoë Å_78_assignsubmission_onlinetext/onlinetext.html": "",
    },
    "Blackboard": {
        "HW_1_s_one_attempt_2027-03-01-19-30-00_hw1_2_3000_a.ipynb": ("S One", "s_one", "2.5 h"),
        "HW_1_s_one_attempt_2027-03-01-19-30-00.txt": "Name: S One (s_one)\r\nAssignment: HW_1",
        "HW_1_1002_attempt_2027-03-01-16-59-00_hw1.ipynb": ("1002", "1002", ""),
    },
    "Gradescope": {
        "submission_11/hw1.ipynb": ("Student One", "007", "0.1 h"),
        "submission_12/hw1.ipynb": ("Student Two", "two@example.org", ""),
        "submission_metadata.yml": GRADESCOPE,
    },
    "by hand": {
        "student 9/work/Copy of hw1.ipynb.txt": ("student 9", "", ""),
        "student 8/other_123_45678_hw1.ipynb": ("student 8", "", ""),
        "hw1 (2).ipynb": ("hw1 (2)", "", ""),
        **dict.fromkeys(("student 9/notes.txt", "student 9/.ipynb_checkpoints/a.ipynb"), ""),
        "__MACOSX/b.ipynb": "",
    },
}


@pytest.mark.parametrize("system", LAYOUTS)
@pytest.mark.parametrize("wrapper", ["", "assignment_5_export/"])
def test_owners_in_the_zip_unpacked_and_beside_its_leftover(tmp_path, system, wrapper):
    layout = LAYOUTS[system]
    files = {
        wrapper + name: text if isinstance(text, str) else "{}" for name, text in layout.items()
    }
    (archive := tmp_path / "download.zip").write_bytes(zipped(files))
    for folder in ("plain", "leftover", "beside/download"):
        shutil.unpack_archive(archive, tmp_path / folder)
    for folder in ("leftover", "beside"):
        shutil.copy(archive, tmp_path / folder)
    owners = {name: owner for name, owner in layout.items() if isinstance(owner, tuple)}
    for source in ("download.zip", "plain", "leftover", "beside"):
        found = find_submissions(tmp_path / source)
        assert {s.file: (s.student, s.id, s.lateness(DEADLINE)) for s in found} == owners, source


def test_a_students_own_zip_is_opened(tmp_path):
    own = zipped({"work/hw1.ipynb": "mine", "__MACOSX/work/._hw1.ipynb": ""})
    files = {"one_1_1000_work.zip": own, "two.zip": own, "three_3_1000_a.zip": "damaged"}
    (tmp_path / "class.zip").write_bytes(zipped(files))
    one, three, two = find_submissions(tmp_path / "class.zip")
    assert (one.student, one.content(), two.student, two.content()) == (
        "one",
        b"mine",
        "two",
        b"mine",
    )
    with pytest.raises(Unreadable, match="no notebook"):
        three.content()


def test_a_zip_past_a_limit_is_refused_and_none_is_unpacked(tmp_path, monkeypatch):
    archive = tmp_path / "class.zip"
    archive.write_bytes(zipped({"../a.ipynb": "{}", "b.ipynb": " " * 51_000_000}))
    small, large = find_submissions(archive)
    assert small.content() == b"{}" and list(tmp_path.iterdir()) == [archive]
    with pytest.raises(Unreadable, match="larger than 50 MB"):
        large.content()
    for limit, message in {
        "MAX_FILES": "more than 1 files",
        "MAX_ZIP_BYTES": "larger than",
    }.items():
        monkeypatch.setattr(submissions, limit, 1)
        with pytest.raises(SystemExit, match=message):
            find_submissions(archive)


def test_a_late_file_beside_the_unpacked_folder(tmp_path):
    (tmp_path / "week 1").mkdir()
    for name in ("week 1/al_1_100_a.ipynb", "week 1/bo_2_101_a.ipynb", "cy_3_102_a.ipynb"):
        (tmp_path / name).touch()
    assert [found.id for found in find_submissions(tmp_path)] == ["1", "2", "3"]
