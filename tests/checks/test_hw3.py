"""Homework 3: no ready-made attack breaks the frauds, and no two students share them."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from advhelpers import attacks, models
from advhelpers.checks import Mistake, hw3
from tools.book.pairs import Pair

X, Y = (part[:50] for part in hw3.images())


def by_fault(student):
    return {hw3._faults(student)[name]: model for name, model in hw3.suspects(student).items()}


def accuracy(model, images):
    return float(models.predicts(model, images, Y).float().mean())


def test_transfer_breaks_no_model():
    own, other = by_fault("ann"), by_fault("bo")
    sources = models.fashion_classifier(), models.fashion_classifier("robust")
    for source in (*sources, other["saturated loss"], own["saturated loss"]):
        x_adv = attacks.pgd(source, X, Y, 0.1)
        assert all(accuracy(model, x_adv) > 0.3 for model in own.values() if model is not source)


@pytest.mark.filterwarnings("ignore:The gradient is zero")
def test_each_fraud_needs_its_own_repair():
    def broken_by(attack):
        return {name for name, m in by_fault("cy").items() if accuracy(m, attack(m)) <= 0.1}

    textbook = {"eps": 0.1, "alpha": 0.025, "loss": F.cross_entropy}
    assert broken_by(lambda m: attacks.pgd_loop(m, X, X, Y, 10, **textbook)) == set()
    assert broken_by(lambda m: attacks.pgd(m, X, Y, 0.1, steps=40)) == {"saturated loss"}
    assert broken_by(lambda m: attacks.pgd(nn.Sequential(m[0], m[2]), X, Y, 0.1)) == {"flat steps"}
    assert broken_by(lambda m: attacks.pgd(m[2], X, Y, 0.1)) == set()


@pytest.mark.parametrize("student", ["di@example.org", 20270104])
def test_the_masters_attacks_work_for_others_at_the_smallest_budget(student):
    cells = Pair("solutions/hw3-break-the-defences").read_text().cells
    (answer,) = (cell.source for cell in cells if "def bpda" in cell.source)
    names = {"torch": torch, "attacks": attacks, "suspects": hw3.suspects(student)}
    exec(answer, names := names | {"x": X, "y": Y, "EPS": 0.05})
    assert names["faults"] == hw3._faults(student)
    for name, model in names["suspects"].items():
        is_honest = names["faults"][name] == "no fault found"
        assert accuracy(model, X) > 0.7
        assert is_honest or accuracy(model, names["examples"][name]) <= 0.06


def test_an_instance_follows_the_id_however_it_is_typed():
    assert len({tuple(hw3._faults(number).values()) for number in range(200)}) == 24
    assert torch.equal(*(hw3.suspects(typed)["A"](X) for typed in (" Ann@x.org", "ann@x.org")))
    with pytest.raises(Mistake, match="STUDENT_ID"):
        hw3.suspects(" ")


def test_examples_and_diagnoses_are_verified():
    x, y = hw3.images()
    hw3.examples({"B": attacks.pgd(models.fashion_classifier(), x, y, 0.1)}, "B", 0.1, at_most=0.1)
    for images, message in [
        (x, "unchanged"),
        (1 - x, "over the budget"),
        (x[:5], "shape"),
        (0.99 * x, "stronger attack"),
    ]:
        with pytest.raises(Mistake, match=message) as caught:
            hw3.examples({"B": images}, "B", 0.1, at_most=0.1)
        assert caught.value.credit == 0
    with pytest.raises(Mistake, match="does not fit"):
        hw3.diagnosis({"A": "saturated loss"}, "A", expected="flat steps")
