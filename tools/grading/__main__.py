"""The commands for instructors, which `make` runs:

make grade HOMEWORK=hw1 SUBMISSIONS=zip-or-folder [RESULTS=folder] [SEED=number] [UNCONFINED=1]
make final HOMEWORK=hw1 [RESULTS=folder] [COLUMN=name]
make gradescope HOMEWORK=hw1 [RESULTS=folder]
"""

import argparse
from collections import Counter
from pathlib import Path

from tools.book.pairs import Pair
from tools.book.templates import all_homework
from tools.grading import batch, final, gradescope

parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("command", choices=["grade", "final", "gradescope"])
parser.add_argument("homework")
parser.add_argument("--submissions", type=Path)
parser.add_argument("--results", type=Path)
parser.add_argument("--seed", type=int)
parser.add_argument("--column", default="")
parser.add_argument("--unconfined", action="store_true")
options = parser.parse_args()

known = all_homework()
matches = [homework for homework in known if homework.name.startswith(options.homework)]
if len(matches) != 1 or not options.homework:
    parser.error(f"give a HOMEWORK from {', '.join(h.name for h in known)}")
if options.command == "grade" and not options.submissions:
    parser.error("give SUBMISSIONS")
if options.seed is not None and not 0 <= options.seed < 2**32:
    parser.error("SEED must be from 0 to 4294967295")
(homework,) = matches
if options.command != "final" and Pair(f"solutions/{homework.name}").problems():
    parser.error("the master has changed: run `make notebooks` first")

results = (options.results or Path("grades", homework.name)).expanduser()
if options.command == "grade":
    book = batch.grade(homework, options.submissions, results, options.seed, not options.unconfined)
    tally = Counter(row.status.partition(":")[0] for row in book.rows)
    print(", ".join(f"{count} {verdict}" for verdict, count in tally.items()))
    print(f"Type the written marks into {results / 'grades.csv'}, then run `make final`.")
elif options.command == "final":
    print(*final.finish(results, options.column), sep="\n")
else:
    gradescope.build(homework, results / "autograder.zip")
    print(f"Upload {results / 'autograder.zip'} to Gradescope.")
