"""Find the notebooks, and whose they are, in a folder or zip file from a course system."""

import io
import json
import re
import stat
import zipfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import IO, Any

import yaml
from nbformat import NotebookNode, from_dict

MAX_BYTES = 50_000_000
MAX_CELLS = 1000
MAX_ZIP_BYTES, MAX_FILES = 10_000_000_000, 20_000
# Only the outermost name is matched, since a student chooses those inside it.
SYSTEMS = {
    "Moodle": r"(?P<name>[^_]+)_(?P<id>\d+)_assignsubmission_",
    "anonymous Canvas": r"(?P<late>LATE_)?(?P<name>anon_[A-Za-z0-9]{5})_\d+_",
    "Canvas": r"(?P<name>[^\W_]+)_(?P<late>LATE_|late_)?(?P<id>\d+)_(\d{3,}_|(text|link)\.html)",
    "Blackboard": r"(?P<name>.+?)_attempt_(?P<time>\d{4}(-\d\d){5})(_|\.txt$)",
}
WRAPPER = re.compile(r"(?i)submissions|gradebook_|assignment_\d+_export")
CLUTTER = (".", "__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini")
GRADESCOPE_INDEX = ("submission_metadata.yml",)
Opener = Callable[[], IO[bytes]]
Files = dict[tuple[str, ...], Opener | None]  # None for an empty folder, a link or a special file


class Unreadable(Exception):
    """The file is not a notebook that can be graded."""


@dataclass(frozen=True)
class Submission:
    student: str
    id: str
    file: str  # relative to the submissions folder
    system: str = ""
    time: str = ""  # when it was handed in, if the system says
    is_marked_late: bool = False
    opener: Opener | None = field(default=None, compare=False)

    def content(self) -> bytes:
        if not self.opener:
            raise Unreadable("no notebook: an empty folder, a link or a special file")
        if not _is_notebook(self.file):
            raise Unreadable("no notebook: ask for the .ipynb file")
        return _read(self.opener)

    def lateness(self, deadline: datetime | None) -> str:
        if (
            self.time
            and deadline
            and (late := datetime.fromisoformat(self.time) - deadline).days >= 0
        ):
            return f"{late.total_seconds() / 3600:.1f} h" if late else ""
        return "late" * self.is_marked_late


def _read(opener: Opener) -> bytes:
    try:
        with opener() as file:
            content = file.read(MAX_BYTES + 1)
    except Exception as error:  # each kind of compression has its own
        raise Unreadable(f"cannot be read: {getattr(error, 'strerror', None) or error}") from None
    if len(content) > MAX_BYTES:
        raise Unreadable(f"larger than {MAX_BYTES / 1e6:g} MB: ask for it without outputs")
    return content


def notebook_of(content: bytes) -> NotebookNode:
    """Return the cells' type, source and marks only, so stored outputs can never count."""
    try:
        notebook = json.loads(content)
        cells = [
            {
                "cell_type": str(cell["cell_type"]),
                "source": "".join(cell["source"]).replace("\r\n", "\n").strip(),
                **{
                    key: str(cell.get("metadata", {}).get("nbgrader", {}).get(key, ""))
                    for key in ("grade_id", "checksum")
                },
            }
            for cell in notebook["cells"]
        ]
        homework = dict(notebook.get("metadata", {}).get("homework", {}))
        json.dumps([cells, homework], ensure_ascii=False).encode()
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise Unreadable("corrupt file: not a complete Jupyter notebook") from None
    if len(cells) > MAX_CELLS:
        raise Unreadable(f"more than {MAX_CELLS} cells")
    return from_dict({"cells": cells, "homework": homework})


def _is_notebook(name: str) -> bool:
    # Browsers and mail programs append .txt or .json.
    return bool(re.search(r"\.ipynb(\.txt|\.json)?$", name, re.IGNORECASE))


def _is_wanted(parts: tuple[str, ...]) -> bool:
    return bool(parts) and not any(part.startswith(CLUTTER) for part in parts)


def _in_folder(folder: Path, above: tuple[str, ...] = ()) -> Iterator[tuple[Any, Any]]:
    for path in sorted(folder.iterdir()):
        # A name that is not valid UTF-8 could not be written to a report.
        if not _is_wanted(parts := (*above, path.name.encode(errors="replace").decode())):
            continue
        if path.is_symlink() or not path.is_dir():
            yield parts, partial(path.open, "rb") if stat.S_ISREG(path.lstat().st_mode) else None
        else:
            yield from list(_in_folder(path, parts)) or [(parts, None)]


def _in_zip(archive: zipfile.ZipFile) -> Files:
    """Nothing is unpacked to disk, so a name that climbs out of its folder can do no harm."""
    if len(archive.infolist()) > MAX_FILES:
        raise zipfile.BadZipFile(f"it holds more than {MAX_FILES:,} files")
    files: Files = {}
    for entry in archive.infolist():
        parts = tuple(part for part in re.split(r"[/\\]", entry.filename) if part.strip("."))
        if _is_wanted(parts) and not entry.is_dir():
            is_link = stat.S_ISLNK(entry.external_attr >> 16)
            files[parts] = None if is_link else partial(archive.open, entry)
    return files


def _open_inner(outer: Opener, parts: tuple[str, ...]) -> IO[bytes]:
    opener = _in_zip(zipfile.ZipFile(io.BytesIO(_read(outer))))[parts]
    return opener() if opener else io.BytesIO()


def _is_leftover(name: str, inner: list[tuple[str, ...]], files: Files) -> bool:
    notebooks = [parts for parts in inner if _is_notebook(parts[-1])]
    places = ({parts, parts[1:], (Path(name).stem, *parts)} for parts in notebooks)
    is_unpacked = len(notebooks) > 1 and all(files.keys() & each for each in places)
    is_export = any(
        _systems(part) or (part,) == GRADESCOPE_INDEX for parts in inner for part in parts[:2]
    )
    return is_unpacked or is_export or bool(WRAPPER.match(name))


def _with_zips_opened(files: Files) -> Files:
    """Open each student's own zip file, and leave out one that holds the whole class again."""
    opened: Files = {}
    for parts, opener in files.items():
        inner: list[tuple[str, ...]] = []
        if opener and parts[-1].lower().endswith(".zip"):
            with suppress(Unreadable, OSError, zipfile.BadZipFile), opener() as file:
                is_on_disk = isinstance(file, io.BufferedReader)
                inner = list(
                    _in_zip(zipfile.ZipFile(file if is_on_disk else io.BytesIO(_read(opener))))
                )
            if len(parts) == 1 and not _systems(parts[0]) and _is_leftover(parts[0], inner, files):
                print(f"Left out {parts[0]!r}, which looks like the whole class's download.")
                continue
        notebooks = [name for name in inner if _is_notebook(name[-1])][:10]
        if opener and notebooks:
            opened |= {(*parts, *name): partial(_open_inner, opener, name) for name in notebooks}
        else:
            opened[parts] = opener
    return opened


def _systems(name: str) -> dict[str, re.Match[str]]:
    return {system: m for system, pattern in SYSTEMS.items() if (m := re.match(pattern, name))}


def _unwrapped(files: Files) -> Files:
    """A zip file often unpacks into one more folder, which is not a student's."""
    owners = defaultdict[str, set[str]](set)
    for top, name, *_ in (parts for parts in files if len(parts) > 1):
        owners[top] |= {match["name"] for match in _systems(name).values()}
    is_alone = (
        len({parts[0] for parts in files}) == 1 and sum(_is_notebook(p[-1]) for p in files) > 1
    )
    for top in (top for top in owners if not _systems(top)):
        if not (is_alone or WRAPPER.match(top) or len(owners[top]) > 1):
            continue
        inside = {parts[1:] if parts[0] == top else parts: file for parts, file in files.items()}
        if len(inside) == len(files):  # no file takes another's place
            print(f"Taking {top!r} for a folder of the class, and not of one student.")
            return _unwrapped(inside)
    return files


def _gradescope_owners(index: Opener) -> dict[str, dict[str, Any]]:
    try:
        return {
            folder: {
                "student": " & ".join(person[":name"] for person in entry[":submitters"]),
                "id": " & ".join(p.get(":sid") or p[":email"] for p in entry[":submitters"]),
                "system": "Gradescope",
                "time": datetime.fromisoformat(re.sub(r" (?=Z|[+-])", "", entry[":created_at"]))
                .astimezone()
                .isoformat(),
            }
            for folder, entry in yaml.load(_read(index), yaml.BaseLoader).items()
            if entry[":submitters"]
        }
    except (yaml.YAMLError, Unreadable, KeyError, TypeError, ValueError, AttributeError) as error:
        raise SystemExit(f"Gradescope's {GRADESCOPE_INDEX[0]} cannot be read: {error!r}") from None


def _blackboard_owner(match: re.Match[str], files: Files) -> dict[str, Any]:
    """Both the assignment's name and the user's may hold "_", so ask the attempt's receipt."""
    name = user = match["name"].rpartition("_")[2]
    if receipt := files.get((f"{match['name']}_attempt_{match['time']}.txt",)):
        with suppress(Unreadable):
            text = _read(receipt).decode("utf-8-sig", "replace")
            if (line := re.match(r"[^:\n]+: *(.+) \((.+)\)", text)) and match["name"].endswith(
                line[2]
            ):
                name, user = line.groups()
    time = datetime.strptime(match["time"], "%Y-%m-%d-%H-%M-%S").astimezone().isoformat()
    return {"student": name, "id": user, "system": "Blackboard", "time": time}


def _owner(top: str, files: Files, votes: Counter[str]) -> dict[str, Any]:
    if not (found := _systems(top)):
        return {"student": re.sub(r"(?i)\.(ipynb(\.\w+)?|zip)$", "", top), "id": ""}
    match = found[system := max(found, key=votes.__getitem__)]
    if system == "Blackboard":
        return _blackboard_owner(match, files)
    named = match.groupdict()
    owner = {"student": named["name"], "id": named.get("id", ""), "system": system}
    return owner | {"is_marked_late": bool(named.get("late"))}


def find_submissions(source: Path) -> list[Submission]:
    """Return every notebook, and one other file for each student who has none."""
    try:
        if source.is_file() and source.stat().st_size > MAX_ZIP_BYTES:
            raise zipfile.BadZipFile(f"it is larger than {MAX_ZIP_BYTES / 1e9:g} GB")
        files = dict(_in_folder(source)) if source.is_dir() else _in_zip(zipfile.ZipFile(source))
    except (OSError, zipfile.BadZipFile) as error:
        raise SystemExit(f"{source} cannot be read as a folder or a zip file: {error}.") from None
    files = _unwrapped(_with_zips_opened(_unwrapped(files)))
    index = files.pop(GRADESCOPE_INDEX, None)
    listed = _gradescope_owners(index) if index else {}
    # A name can fit two systems, and then the rest of the download decides.
    votes = Counter(system for parts in files for system in _systems(parts[0]))
    found = [
        Submission(
            file="/".join(parts),
            opener=opener,
            **listed.get(parts[0]) or _owner(parts[0], files, votes),
        )
        for parts, opener in files.items()
    ]
    kept = [submission for submission in found if _is_notebook(submission.file)]
    known = {(submission.student, submission.id) for submission in kept}
    others = {(s.student, s.id): s for s in found if (s.student, s.id) not in known}
    return sorted([*kept, *others.values()], key=lambda s: (s.student.casefold(), s.file))
