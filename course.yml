# Written into the homework templates by `make notebooks`.
course: Adversarial Examples
# The L∞ budget of the experiments, from 0.05 to 0.1.
epsilon: 0.1
homework:
  # Write `due` as 2027-03-01 17:00 to have lateness worked out.
  # `seconds` is how long the grader lets one statement, or one call of an answer, run.
  hw1-attacks:
    due: as announced in class
    seconds: 30
  hw2-adversarial-training:
    due: as announced in class
    seconds: 240
  hw3-break-the-defences:
    due: as announced in class
    seconds: 240
