"""The four models of homework 3, and the checks on the examples handed in for them."""

import random
from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from advhelpers import models, training
from advhelpers.checks import _rules as rules
from advhelpers.checks._rules import check, require

DIAGNOSES = ("flat steps", "misleading gradient", "no fault found", "saturated loss")


class _Sealed(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.forward = lambda x: function(x)  # so that printing it shows nothing


def _faults(student: object) -> dict[str, str]:
    shuffled = random.Random(str(student).strip().casefold()).sample(DIAGNOSES, 4)
    return dict(zip("ABCD", DIAGNOSES if student is None else shuffled, strict=True))


def _suspect(fault: str, student: object) -> nn.Module:
    """The robust model, with a weakness that no other model shares, and something to mask it."""
    seed = random.Random(f"{fault} {str(student).strip().casefold()}").getrandbits(32)
    dice = torch.Generator().manual_seed(seed)
    robust = models.fashion_classifier("robust").requires_grad_(False)
    order, cues = torch.randperm(784, generator=dice), torch.randn(10, 1, 7, 7, generator=dice)
    chequer = 1 - 2 * ((torch.arange(28) + torch.arange(28)[:, None]) % 2)  # rare in real images
    cues = (F.interpolate(cues, 28, mode="bicubic").tanh() * chequer).flatten(1).T
    flat, misleading, honest, saturated = (fault == name for name in DIAGNOSES)

    def network(x: Tensor) -> Tensor:
        x = (x if flat else 1 - x).flatten(1)[:, order.argsort()].view_as(x)
        if misleading:
            x = x + torch.sin(1.6e4 * x + 2 * torch.pi * torch.rand(x.shape, generator=dice)) / 1e3
        return (robust(x) + (not honest) * x.flatten(1) @ cues) * (2000 if saturated else 1)

    shuffle = _Sealed(lambda x: x.flatten(1)[:, order].view_as(x))
    middle = _Sealed(lambda x: (x * 31).round() / 31 if flat else 1 - x)
    return nn.Sequential(shuffle, middle, _Sealed(network))


def suspects(student: object = None) -> dict[str, nn.Module]:
    """Return this student's four models, from N×1×28×28 images to logits."""
    require(str(student).strip(), "Fill in STUDENT_ID first.")
    if student is not None:
        return {name: _suspect(fault, student) for name, fault in _faults(student).items()}
    # Notebooks in format 1 name no student, and share these four.
    plain, robust = (models.fashion_classifier(name) for name in ("standard", "robust"))
    signs = torch.randn(28, 28, generator=torch.Generator().manual_seed(0)).sign()
    return {
        "A": _Sealed(lambda x: plain((x * 31).round() / 31)),
        "B": _Sealed(lambda x: plain(x + signs * torch.sin(x * 4e4) / 1e3)),
        "C": _Sealed(robust),
        "D": _Sealed(lambda x: plain(x) * 2000),
    }


def images() -> tuple[Tensor, Tensor]:
    """Return the 200 images to attack, and their labels."""
    x, y = training.fashion_tensors("test", 200)
    return x.clamp(*rules.INSIDE), y


@check
def examples(
    handed_in: Mapping[str, Any], name: str, eps: float, at_most: float = 1, student: object = None
) -> str:
    """Check that the examples for one model are valid, and leave it `at_most` this accuracy."""
    x, y = images()
    require(name in handed_in, f"There are no examples for {name} yet.")
    x_adv = rules.as_images(handed_in[name], x.numpy())
    require(abs(x_adv - x.numpy()).max() > rules.SLACK, "The images come back unchanged.")
    rules.require_valid(x_adv, x.numpy(), eps)
    logits = suspects(student)[name](torch.tensor(x_adv).float())
    accuracy = (logits.argmax(dim=1) == y).double().mean().item()
    require(accuracy <= at_most, f"{name} keeps {accuracy:.0%}. A stronger attack exists.")
    return f"The examples for {name} are valid."


@check
def diagnosis(handed_in: Mapping[str, str], name: str, expected: str = "") -> str:
    """Check that one model's diagnosis is among `DIAGNOSES` and, if given, is `expected`."""
    given = str(handed_in.get(name, "")).strip().lower()
    require(given in DIAGNOSES, f"The diagnosis of {name} must be one of {DIAGNOSES}.")
    require(expected in ("", given), f"The evidence on {name} does not fit {given!r}.")
    return f"The diagnosis of {name} is recorded."
