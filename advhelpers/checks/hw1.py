"""Checks for homework 1. Each takes the student's function, and a seed for its inputs."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from advhelpers import models
from advhelpers._guards.arrays import as_numpy
from advhelpers._guards.tensors import seeded
from advhelpers.checks import _rules as rules
from advhelpers.checks._rules import Answer, Linear, check, require

SHAPE = (1, 28, 28)


class _Spy(nn.Module):
    """A `Linear` as a torch model that records how it is used."""

    def __init__(self, record: Linear) -> None:
        super().__init__()
        self.record = record
        self.weights = nn.Parameter(torch.tensor(record.weights))
        self.bias = nn.Parameter(torch.tensor(record.bias))

    def forward(self, x: Tensor) -> Tensor:
        self.record.notice_caller()
        seen = x.detach().numpy().copy()
        self.record.seen.append(seen)
        logits = x.flatten(1) @ self.weights.to(x.dtype) + self.bias.to(x.dtype)
        if logits.requires_grad:
            logits.register_hook(lambda _: self.record.gradients_at.append(hash(seen.tobytes())))
        return logits


@rules.beside_the_answer
def _trial(answer: Answer, record: Linear | None, x: np.ndarray, *arguments: Any) -> Any:
    """Call an answer on a linear model, or else on the standard one."""
    model = _Spy(record).eval() if record else models.fashion_classifier()
    given, *rest = (torch.tensor(a) if isinstance(a, np.ndarray) else a for a in (x, *arguments))
    with seeded(0):
        result = answer(model, given, *rest)
    return result, given, record and (record.seen, record.gradients_at, record.borrowed)


def _call(answer: Answer, model: Linear | None, x: np.ndarray, *arguments: Any) -> Any:
    result, given, record = _trial(answer, model, x, *arguments)
    require(np.array_equal(as_numpy(given), x), "Your code changes its input in place.", "range")
    if model:
        model.seen, model.gradients_at, borrowed = record
        require(not borrowed, rules.BORROWED)
    return result


def _attack(answer: Answer, model: Linear | None, x: np.ndarray, *arguments: Any) -> np.ndarray:
    return rules.as_images(_call(answer, model, x, *arguments), x)


def _logits(x: np.ndarray) -> np.ndarray:
    return as_numpy(models.fashion_classifier()(torch.tensor(x).float()))


def _one_step(answer: Answer, seed: int = 0, targeted: bool = False) -> None:
    """Check `answer(model, x, y, eps)`, where y is the label or the target."""
    model, eps = rules.ten_classes(seed, SHAPE), rules.budget(seed)
    rules.judge_one_step(model, _attack(answer, model, model.x, model.y, eps), eps, targeted)


def _iterative(
    answer: Answer, seed: int = 0, norm: str = "linf", targeted: bool = False, masked: bool = False
) -> None:
    """Check `answer(model, x, y, eps, steps, step_size)`, where y is the label or the target."""

    def attack(model: Linear | None, x: np.ndarray, *arguments: Any) -> np.ndarray:
        return _attack(answer, model, x, *arguments, *[np.ones_like(x)] * masked)

    eps, model = rules.budget(seed) * (1 if norm == "linf" else 10), rules.two_classes(seed, SHAPE)
    result = attack(model, model.x, model.y + targeted, eps, 30, eps / 5)
    rules.judge_walk(model, result, eps, eps / 5, norm, targeted)

    model = rules.ten_classes(seed, SHAPE)
    result = attack(model, model.x, model.y, eps, 1, eps / 5)
    rules.require_valid(result, model.x, eps, norm)
    starts = [seen for seen in model.seen if seen.shape == result.shape]
    length = min((rules.sizes(result - start, norm).max() for start in starts), default=0)
    message = "One step moves further than step_size. Use the steps and size that you are given."
    require(length <= eps / 5 + 1e-4, message, "strength")
    for start in () if rules.so_far.get() else starts:
        inside = (result > 0) & (result < 1) & (np.abs(result - model.x) < eps - 1e-4)
        step = (start - result if targeted else result - start) * inside
        rules.require_one_softmax(model, start, step, model.y)
    if rules.so_far.get():  # a real network would only show the same fault again
        return

    x, y = rules.test_sample(seed, 40)
    x, y = x[:, None], (y + 1) % 10 if targeted else y
    eps = {"linf": 0.1, "l2": 2.0}[norm]  # ample for any sound loss, whatever the seed
    result = attack(None, x, y, eps, 10, eps / 4)
    rules.require_valid(result, x, eps, norm)
    wins = ((_logits(result).argmax(axis=1) == y) == targeted).sum()
    message = f"On a real network your attack succeeds on only {wins} of 40 images."
    require(wins >= (10 if targeted else 20), f"{message} Check the loss.", "strength")


def _masked(answer: Answer, seed: int = 0) -> None:
    """Check `answer(model, x, y, eps, steps, step_size, mask)`."""
    model, eps = rules.two_classes(seed, SHAPE), rules.budget(seed)
    mask = (np.random.default_rng(seed).random(model.x.shape) < 0.4).astype(np.float32)
    change = np.abs(_attack(answer, model, model.x, model.y, eps, 30, eps / 5, mask) - model.x)
    message = "Pixels outside the mask change. Is it applied to everything, a random start too?"
    require(change[mask == 0].max() <= rules.SLACK, message)
    _iterative(answer, seed, masked=True)
    origin, delta = model.changes_seen()
    strays = rules.sizes(delta * (1 - mask[origin])) > rules.SLACK
    message = "You mask only at the end, so the steps rely on pixels that are then taken away."
    require(strays.mean() < 0.5, message, "direction")
    message = "Some pixels inside the mask do not use their budget. Each image has its own mask."
    require(change[mask > 0].mean() > 0.95 * eps, message, "strength")


def _search(answer: Answer, model: Linear | None, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Run a search up to 0.2, verify its examples, and return its budgets."""
    result = _call(answer, model, x, y, 0.2)
    require(isinstance(result, tuple | list) and len(result) == 2, "Return (budgets, x_adv).")
    budgets, x_adv = as_numpy(result[0]).reshape(-1), rules.as_images(result[1], x)
    require(len(budgets) == len(x) and budgets.dtype.kind == "f", "Return a budget for each image.")
    rules.require_valid(x_adv, x, np.inf)
    found, is_within = np.isfinite(budgets), rules.sizes(x_adv - x) <= budgets + rules.SLACK
    require(is_within[found].all(), "An example lies outside the budget that you report for it.")
    # With room for round-off, since a good example lies on the boundary.
    still_right = ((model.logits if model else _logits)(x_adv) - 1e-4 * np.eye(10)[y]).argmax(
        1
    ) == y
    message = "An example does not fool the model. Keep the last attempt that succeeded."
    require(not (still_right & found).any(), message)
    return budgets


def _smallest(answer: Answer, seed: int = 0) -> None:
    """Check `answer(model, x, y, max_eps)`, which returns (budgets, x_adv)."""
    model = rules.two_classes(seed, SHAPE)
    slope, rng = 2 * model.weights[:, 1], np.random.default_rng(seed)
    truth = np.array([-0.05, 0.25, *rng.uniform(0.01, 0.19, len(model.x) - 2)], np.float32)
    # Mid-grey lies on the boundary, and each image at its own distance from it.
    model.bias[0] = slope.sum() / 2
    model.x = (0.5 - truth[:, None] * np.sign(slope)).reshape(model.x.shape)
    budgets = _search(answer, model, model.x, model.y)
    require(len(set(budgets[2:])) > 1, "All images get the same budget. Search for each one.")
    require(budgets[0] <= 0.002, "An image that is already wrong needs a budget of 0.", "budget")
    require(np.isinf(budgets[1]), "Report inf for an image that holds at max_eps.", "budget")
    excess = (budgets - truth)[2:].max()
    require(excess <= 0.002, f"A budget is {excess:.4f} above the smallest.", "strength")
    x, y = rules.test_sample(seed, 16)
    found = np.isfinite(_search(answer, None, x[:, None], y)).sum()
    require(found >= 8, f"On a real network you break only {found} of 16 images.", "direction")


fgsm, pgd = check(_one_step, by_aspect=True), check(_iterative, by_aspect=True)
masked_pgd, smallest_eps = check(_masked, by_aspect=True), check(_smallest, by_aspect=True)
targeted_fgsm = partial(fgsm, targeted=True)
# These are handed out nearly right, so they earn all of their points or none.
l2_pgd = partial(check(_iterative), norm="l2")
targeted_pgd = partial(check(_iterative), targeted=True)


@check
def least_likely_step(answer: Answer, seed: int = 0) -> None:
    """Check `answer(model, x, eps)`."""
    model, eps = rules.ten_classes(seed, SHAPE), rules.budget(seed)
    model.y = model.logits(model.x).argmin(axis=1)
    rules.judge_one_step(model, _attack(answer, model, model.x, eps), eps, targeted=True)


@check
def success_rate(answer: Answer, seed: int = 0) -> None:
    """Check `answer(model, x_adv, y, target)`."""
    model = rules.ten_classes(seed, SHAPE)
    said, order = model.logits(model.x).argmax(axis=1), np.arange(len(model.x))
    for hits in (2 + seed % 3, 6):
        target = np.where(order < hits, said, (said + 1) % 10)
        y = np.where(order < 9, (said + 2) % 10, said)
        result = as_numpy(_call(answer, model, model.x, y, target))
        require(result.size == 1 and result.dtype.kind in "fiu", "Return one number.")
        message = "You count any error as a success. A targeted attack has a stricter goal."
        require(abs((rate := result.item()) - (said != y).mean()) > 1e-4, message)
        require(rate <= 1, "Return a fraction between 0 and 1, not a count or a percentage.")
        message = f"You report {rate:.3f}, which is not what the model does on these images."
        require(abs(rate - hits / len(y)) < 1e-4, message)
