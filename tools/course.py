"""Read course.yml as people type it, and keep the record of what has been handed out."""

import json
import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from fractions import Fraction
from pathlib import Path
from typing import Any

import yaml

from tools.project import ROOT, BookError, read_source

EPSILON_RANGE = (0.05, 0.1)
SECONDS_RANGE = (5, 3600)
QUOTES = ('""', "''", "“”", "‘’", "„“", "«»")


@dataclass(frozen=True)
class Settings:
    name: str
    course: str
    due: str
    epsilon: float
    seconds: float
    root: Path = ROOT

    def deadline(self) -> datetime | None:
        """The due date, if it is written as 2027-03-01 or 2027-03-01 17:00, in local time."""
        try:
            moment = datetime.fromisoformat(self.due).astimezone()
        except ValueError:
            return None
        return moment if ":" in self.due else moment + timedelta(days=1)

    def handed_out(self) -> list[float]:
        """Every ε that `make notebooks` has written into this template, and today's."""
        return list(dict.fromkeys([*_record(self.root).get(self.name, []), self.epsilon]))

    def record_handout(self) -> None:
        record = _record(self.root) | {self.name: self.handed_out()}
        (self.root / "handouts.json").write_text(json.dumps(record) + "\n", "utf-8")


def _record(root: Path) -> dict[str, list[float]]:
    path = root / "handouts.json"
    try:
        return json.loads(read_source(path)) if path.exists() else {}
    except json.JSONDecodeError as error:
        raise BookError(f"{path} is not valid JSON: {error}.") from None


def _text(typed: str, place: str) -> str:
    """A title or a date is the rest of its line, whatever YAML would make of that."""
    for opening, closing in map(tuple, QUOTES):
        if quoted := re.fullmatch(rf"{opening}(.*?){closing}(\s+#.*)?", typed):
            return quoted[1].replace("\\" + closing, closing).replace("''", "'")
    if re.search(r"\s#(\s|$)", typed):
        raise BookError(f"{place}: is # part of the text, or a comment? Put the text in quotes.")
    return typed


def _as_yaml(source: str, path: Path) -> str:
    lines = []
    for number, line in enumerate(source.replace("\xa0", " ").expandtabs(2).splitlines(), start=1):
        if setting := re.fullmatch(r"( *)([\w-]+) *[:=] *(.*?) *", line):
            indent, key, value = setting[1], setting[2].lower(), setting[3]
            if key in ("course", "due") and value and not re.fullmatch(r"[|>][+-]?", value):
                value = json.dumps(_text(value, f"{path}, line {number}"), ensure_ascii=False)
            line = f"{indent}{key}: {value}"
        lines.append(line)
    return "\n".join(lines)


def _section(node: Any, wanted: list[str], path: Path, complete: bool = True) -> dict[str, Any]:
    """Return a section's entries by name, each of which must be wanted and given once."""
    entries: dict[str, Any] = {}
    for key, value in node.value if isinstance(node, yaml.MappingNode) else []:
        place = f"{path}, line {key.start_mark.line + 1}"
        if key.value in entries:
            raise BookError(f"{place}: {key.value} is given twice.")
        if key.value not in wanted:
            raise BookError(
                f"{place}: expected {' or '.join(wanted)}, not {key.value!r}. Check its spelling, "
                "and how far it is indented."
            )
        entries[key.value] = value
    if (missing := [key for key in wanted if key not in entries]) and (complete or not entries):
        line = node.start_mark.line + 1 if node else 1
        raise BookError(f"{path}, line {line}: {missing[0]} is missing.")
    return entries


def _value(entries: dict[str, Any], key: str, path: Path, limits: Any = None) -> Any:
    node = entries[key]
    typed = " ".join(node.value.split()) if isinstance(node, yaml.ScalarNode) else ""
    try:
        if typed and not limits:
            return typed
        # A comma is a decimal comma only after a zero: 1,000 could be either.
        number = float(
            Fraction(re.sub(r"^0,", "0.", typed.strip("".join(QUOTES)).removesuffix("s")))
        )
        if limits[0] <= number <= limits[1]:
            return number
    except (ValueError, ZeroDivisionError):
        pass
    wanted = f"a number from {limits[0]} to {limits[1]}" if limits else "some text"
    raise BookError(f"{path}, line {node.start_mark.line + 1}: {key} must be {wanted}.")


def read_course(root: Path = ROOT) -> list[dict[str, Any]]:
    """Return the fields of `Settings` for each homework."""
    path = root / "course.yml"
    try:
        document = yaml.compose(_as_yaml(read_source(path), path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
        raise BookError(
            f"{path}, line {line}: write each setting as `name: value`, indented like the others."
        ) from None
    top = _section(document, ["course", "epsilon", "homework"], path)
    shared = {"course": _value(top, "course", path), "root": root}
    shared["epsilon"] = _value(top, "epsilon", path, EPSILON_RANGE)
    masters = sorted(master.stem for master in root.glob("notebooks/solutions/*.ipynb"))
    found = []
    for name, node in _section(top["homework"], masters, path, complete=False).items():
        own = _section(node, ["due", "seconds"], path)
        due, seconds = _value(own, "due", path), _value(own, "seconds", path, SECONDS_RANGE)
        found.append({"name": name, "due": due, "seconds": seconds, **shared})
    return found
