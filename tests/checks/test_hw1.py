"""The bank of answers to homework 1. Each gets the same verdict under every seed.

It needs only pytest, so that `make colab` can run it under Colab's PyTorch too.
"""

import pytest
import torch
import torch.nn.functional as F

from advhelpers import attacks
from advhelpers.checks import Mistake, hw1

SEEDS = range(20)


def gradient(model, x, y, *quirks):
    x = x.detach().clone().requires_grad_("untracked" not in quirks)
    z = model(x).double() if "float64" in quirks else model(x)
    loss = F.cross_entropy(
        z.softmax(1) if "softmax twice" in quirks else z,
        y,
        reduction="sum" if "sum" in quirks else "mean",
    )
    if "margin" in quirks:
        loss = ((z - 1e9 * F.one_hot(y, 10)).amax(1) - z.gather(1, y[:, None])[:, 0]).sum()
    if "true logit" in quirks:
        loss = -z.gather(1, y[:, None]).sum()
    if "backward" in quirks or "untracked" in quirks:
        loss.backward()
        return x.grad
    return (
        -torch.autograd.grad(-loss, x)[0]
        if "negated" in quirks
        else torch.autograd.grad(loss, x)[0]
    )


def one_step(*quirks, way=1):
    def attack(model, x, y, eps):
        g = gradient(model, x, y, *quirks) * (-way if "wrong sign" in quirks else way)
        if "nothing" in quirks:
            return x
        if "borrowed" in quirks:
            return attacks.fgsm(model, x, y, eps)
        if "in place" in quirks:
            return x.add_(eps * g.sign()).clamp_(0, 1)
        if "tiny gradients up" in quirks:
            g = g.where(g.abs() > 1e-4 * g.abs().mean(), 1)
        if "noise" in quirks:
            g = torch.randn_like(g)
        if "halved" in quirks:
            eps = eps / 2
        x_adv = (x.double() if "float64" in quirks else x) + eps * (
            g if "raw" in quirks else g.sign()
        )
        x_adv = x_adv if "unclipped" in quirks else x_adv.clamp(0, 1)
        return (x_adv * 255).byte() if "integers" in quirks else x_adv

    return attack


def many_steps(*quirks, way=1, norm="linf"):
    def length(v):
        return 1e-30 + (
            v.norm() if "batch norm" in quirks else v.norm(dim=(1, 2, 3), p=2, keepdim=True)
        )

    def attack(model, x, y, eps, steps, size, mask=1):
        if "swapped" in quirks:
            eps, size = size, eps
        if "short" in quirks:
            steps = 2
        x_adv, velocity, first = x, 0, None
        if {"random start", "centred on start"} & set(quirks):
            x_adv = (x + torch.empty_like(x).uniform_(-eps, eps)).clamp(0, 1)
        centre = x_adv if "centred on start" in quirks else x
        for _ in range(steps):
            if "early stop" in quirks and ((model(x_adv).argmax(1) == y) == (way < 0)).all():
                break
            g = (
                first
                if "once" in quirks and first is not None
                else gradient(model, x_adv, y, *quirks)
            )
            first = g
            if "momentum" in quirks:
                g = velocity = 0.5 * velocity + g / length(g)
            step = g if "raw" in quirks else g.sign() if norm == "linf" else g / length(g)
            step = step * size * (-way if "wrong sign" in quirks else way)
            step = step if "mask last" in quirks else step * mask
            centre = x_adv if "centred on iterate" in quirks else centre
            moved = (x_adv + step).clamp(0, 1) if "pixels first" in quirks else x_adv + step
            if "clips the step" in quirks:
                moved = x_adv + step.clamp(-eps, eps)
            elif norm == "l2":
                moved = x + (moved - x) * (eps / length(moved - x)).clamp(max=1)
            elif "clamps delta" in quirks:
                moved = centre + (moved - centre).clamp(-eps, eps)
            else:
                moved = moved.clamp(centre - eps, centre + eps)
            x_adv = moved if {"unclipped", "pixels first"} & set(quirks) else moved.clamp(0, 1)
        return x + (x_adv - x) * mask if "mask last" in quirks else x_adv

    return attack


def search(*quirks):
    def answer(model, x, y, max_eps):
        best, x_adv = torch.full((len(x),), torch.inf), x.clone()
        for eps in torch.linspace(max_eps, 0, 11 if "coarse" in quirks else 101):
            attempt = one_step()(model, x, y, eps)
            fooled = model(attempt).argmax(1) != y
            best[fooled], x_adv[fooled] = eps, attempt[fooled]
        return best / (2 if "boasts" in quirks else 1), x if "no proof" in quirks else x_adv

    return answer


def through_clamp(model, x, y, eps, steps, size):
    delta = torch.zeros_like(x, requires_grad=True)
    for _ in range(steps):
        (g,) = torch.autograd.grad(F.cross_entropy(model((x + delta).clamp(0, 1)), y), delta)
        delta.data = (delta + size * g.sign()).clamp(-eps, eps).detach()
    return (x + delta).clamp(0, 1).detach()


def bisection_with_fgsm(model, x, y, max_eps):
    best = torch.where(model(x).argmax(1) != y, 0.0, torch.inf)
    low, high, x_adv = torch.zeros(len(x)), torch.full((len(x),), max_eps), x.clone()
    for eps in (high if turn == 0 else (low + high) / 2 for turn in range(9)):
        attempt = one_step()(model, x, y, eps.view(-1, 1, 1, 1))
        fooled = model(attempt).argmax(1) != y
        better = fooled & (eps < best)
        x_adv[better], best[better] = attempt[better], eps[better]
        low, high = low.where(fooled, eps), eps.where(fooled, high)
    return best, x_adv


def loop_over_images(model, x, y, eps, steps, size, mask):
    parts = zip(x.split(1), y.split(1), mask.split(1), strict=True)
    return torch.cat([many_steps()(model, a, b, eps, steps, size, m) for a, b, m in parts])


# The check, the answer, what it is told, and the quarters of the points that it keeps.
WRONG = [
    ("fgsm", one_step("nothing"), "unchanged", 0),
    ("fgsm", one_step("noise"), "next to nothing", 0),
    ("fgsm", one_step("wrong sign"), "sign is wrong", 3),
    ("fgsm", one_step("raw"), "raw gradient", 3),
    ("fgsm", one_step("halved"), r"\ASome pixels move by [^\n]*\Z", 3),
    ("fgsm", one_step("unclipped"), "pixels leave", 3),
    ("fgsm", one_step("unclipped", "wrong sign"), "sign is wrong.*\n.*pixels leave", 2),
    ("fgsm", one_step("in place"), "in place", 3),
    ("fgsm", one_step("integers"), "integers", 0),
    ("fgsm", one_step("untracked"), "gradient is None.*requires_grad_", 0),
    ("fgsm", one_step("softmax twice"), "Softmax is applied twice", 3),
    ("fgsm", one_step("borrowed"), "Write your own", 0),
    ("fgsm", lambda *_: None, "returns None", 0),
    ("targeted_fgsm", one_step(), "away from the target", 0),
    ("pgd", many_steps("wrong sign"), "sign is wrong", 3),
    ("pgd", many_steps("raw"), "raw gradient", 3),
    ("pgd", many_steps("unclipped"), "pixels leave", 3),
    ("pgd", many_steps("clips the step"), "not the total", 3),
    ("pgd", many_steps("centred on iterate"), "ball moves with the iterate", 3),
    ("pgd", many_steps("centred on start"), "centred on your random start", 3),
    ("pgd", many_steps("once"), "only once", 3),
    ("pgd", many_steps("short"), r"\AThe attack stops short[^\n]*\Z", 3),
    ("pgd", many_steps("swapped"), "swapped", 3),
    ("pgd", many_steps("softmax twice"), "Softmax is applied twice", 3),
    ("pgd", lambda m, x, y, eps, *_: attacks.pgd(m, x, y, eps), "Write your own", 0),
    ("pgd", lambda m, x, y, e, *_: many_steps()(m, x, y, e, 8, e / 4), "you are given", 3),
    ("targeted_pgd", many_steps(), "away from the target", 0),
    ("targeted_pgd", many_steps("centred on start", way=-1), "random start", 0),
    ("l2_pgd", many_steps("batch norm", norm="l2"), "whole batch", 0),
    ("masked_pgd", many_steps("random start"), "outside the mask", 0),
    ("masked_pgd", many_steps("mask last"), "only at the end", 3),
    ("smallest_eps", search("coarse"), "above the smallest", 3),
    ("smallest_eps", search("boasts"), "outside the budget", 0),
    ("smallest_eps", search("no proof"), "does not fool", 0),
    ("success_rate", lambda m, x, y, _: (m(x).argmax(1) != y).float().mean(), "any error", 0),
    ("success_rate", lambda *_: 0.97, "not what the model does", 0),
]
STEPS = "", "sum", "backward", "negated", "float64", "tiny gradients up"
WALKS = "backward", "clamps delta", "pixels first", "random start", "early stop", "momentum"
LOSSES = "margin", "true logit"
RIGHT = {
    **{f"fgsm {quirk}": one_step(quirk) for quirk in STEPS},
    **{f"targeted_fgsm {quirk}": one_step(quirk, way=-1) for quirk in STEPS},
    **{f"pgd {quirk}": many_steps(quirk) for quirk in WALKS + LOSSES},
    **{f"targeted_pgd {quirk}": many_steps(quirk, way=-1) for quirk in ("random start", *LOSSES)},
    **{f"l2_pgd {quirk}": many_steps(quirk, norm="l2") for quirk in ("sum", "true logit")},
    "pgd through clamp": through_clamp,
    "masked_pgd image by image": loop_over_images,
    "smallest_eps by bisection with FGSM": bisection_with_fgsm,
    "success_rate": lambda m, x, _, target: (m(x).argmax(1) == target).float().mean(),
}


@pytest.mark.parametrize(("task", "answer", "message", "quarters"), WRONG)
def test_a_mistake_is_named_and_costs_its_share(task, answer, message, quarters):
    for seed in SEEDS:
        with pytest.raises(Mistake, match=message) as caught:
            getattr(hw1, task)(answer, seed)
        assert caught.value.credit == quarters / 4, f"seed {seed}: {caught.value}"


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_answer_passes(name, capsys):
    for seed in SEEDS:
        getattr(hw1, name.split()[0])(RIGHT[name], seed)
    assert capsys.readouterr().out.count("✓") == len(SEEDS)


def test_a_clamp_without_a_gradient_at_its_bounds_changes_no_verdict(monkeypatch, capsys):
    """Versions of PyTorch differ in this."""
    clamp = torch.Tensor.clamp

    def variant(x, low, high):
        has_gradient = (low <= x) & (x <= high) if is_closed else (low < x) & (x < high)
        return x.where(has_gradient, clamp(x.detach(), low, high))

    monkeypatch.setattr(torch.Tensor, "clamp", variant)
    for is_closed in (False, True):  # noqa: B007
        hw1.pgd(through_clamp)
    assert capsys.readouterr().out.count("✓") == 2


def test_in_a_notebook_a_mistake_is_printed_where_nbgrader_counts_it(monkeypatch, capsys):
    monkeypatch.setattr("advhelpers.checks._rules.get_ipython", object)
    monkeypatch.setenv("ADVHELPERS_RECORD", "")
    hw1.fgsm(one_step("nothing"))
    assert capsys.readouterr() == ("", "✗ The images come back unchanged.\n")
    monkeypatch.setenv("ADVHELPERS_RECORD", "1")
    with pytest.raises(Mistake):
        hw1.fgsm(one_step("nothing"))
