"""Print the benchmarks as Markdown. Run it on an otherwise idle machine."""

import argparse
import os
from pathlib import Path

from tools.bench import audits, chapters, course, interfaces, pgd
from tools.project import NOTEBOOK_ENVIRONMENT

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("only", nargs="*")
parser.add_argument("--photos", type=Path, help="a folder of .jpg files, for the shipped photos")
parser.add_argument("--reference", type=Path, help="Wong and Kolter's model, as safetensors")
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--notebooks", type=int, default=80, help="the size of the class to grade")
options = parser.parse_args()

benchmarks = {
    "inception": lambda: pgd.inception(options.photos, options.rounds),
    "small": lambda: pgd.small_cnn(options.rounds),
    "audit": lambda: audits.audits(options.reference),
    "interfaces": interfaces.interfaces,
    "chapters": chapters.chapters,
    "grader": lambda: course.grader(options.notebooks),
    "training": lambda: course.training_loop(options.rounds),
}
if unknown := set(options.only) - set(benchmarks):
    parser.error(f"{', '.join(unknown)}: choose from {', '.join(benchmarks)}")
os.environ.update(NOTEBOOK_ENVIRONMENT)
for name in options.only or benchmarks:
    benchmarks[name]()
