import csv

import pytest


@pytest.fixture(scope="session")
def read_grades():
    def read(results, name="grades.csv", key="student"):
        with (results / name).open(encoding="utf-8-sig", newline="") as file:
            return {row[key]: row for row in csv.DictReader(file)}

    return read
