"""FGSM and PGD in PyTorch.

`x` is N×C×H×W with pixels in [0, 1], `y` holds N class numbers, and `model` returns N×K logits.
An attack sees the model in eval mode and leaves its mode, weights and gradients as they were.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from advhelpers._guards import (
    as_labels,
    check_logits,
    differentiating,
    fooled,
    generators,
    guarded,
    logits_of,
    usable,
)
from advhelpers._steering import steering


def log_odds(logits: Tensor, y: Tensor) -> Tensor:
    """Return log((1 - p_y) / p_y) for each image: the odds against y."""
    others = logits.scatter(1, y[:, None], -torch.inf)
    return others.logsumexp(dim=1) - logits.gather(1, y[:, None])[:, 0]


def forward_pass(
    model: nn.Module, x: Tensor, y: Tensor, rows: Tensor
) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """Return the logits of x[rows], and a function that runs the backward pass, once.

    Given some of the rows, in the same order, it returns their gradients of `log_odds`.
    """
    with differentiating(model):
        chosen = x.detach().index_select(0, rows).requires_grad_()
        logits = logits_of(model, chosen)
        check_logits(logits, y)
        loss = log_odds(logits, y[rows]).sum()

    def backward(wanted: Tensor) -> Tensor:
        with differentiating(model):
            (gradient,) = torch.autograd.grad(loss, chosen)
        return usable(gradient if len(wanted) == len(rows) else gradient[torch.isin(rows, wanted)])

    return logits.detach(), backward


def logits_and_gradient(model: nn.Module, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Return the logits (N×K) and the gradient of `log_odds` with respect to x (N×C×H×W)."""
    rows = torch.arange(len(x), device=x.device)
    logits, backward = forward_pass(model, x, as_labels(y, len(x)).to(x.device), rows)
    return logits, backward(rows)


def sign_step(x: Tensor, gradient: Tensor, eps: float) -> Tensor:
    """Move every pixel by eps along its gradient, staying in [0, 1]."""
    return (x + eps * gradient.sign()).clamp(0, 1)


@guarded
def fgsm(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    eps: float,
    *,
    targeted: bool = False,
) -> Tensor:
    """Take one step away from class y, or towards it if targeted.

    The fast gradient sign method of Goodfellow, Shlens and Szegedy (2015).
    """
    _, gradient = logits_and_gradient(model, x, y)
    return sign_step(x, -gradient if targeted else gradient, eps)


def random_targets(y: Tensor, classes: int, seed: int = 0) -> Tensor:
    """Draw one target per image, never its label y."""
    generator = torch.Generator().manual_seed(seed)
    return (y + torch.randint(1, classes, y.shape, generator=generator).to(y)) % classes


def steepest_step(gradient: Tensor, norm: str) -> Tensor:
    """Return, for each image, the step of length 1 that climbs fastest."""
    if norm == "linf":
        return gradient.sign()
    # Scale the largest entry to 1. That keeps a tiny gradient from underflowing,
    # and makes its length at least 1, from where renorm shrinks it to 1.
    largest = gradient.abs().amax(dim=(1, 2, 3), keepdim=True)
    return (gradient / largest).nan_to_num().renorm(2, dim=0, maxnorm=1)


def project(x_adv: Tensor, x: Tensor, eps: float, norm: str) -> Tensor:
    """Pull x_adv back to within eps of x, then into [0, 1]."""
    delta = x_adv - x
    if norm == "linf":
        delta = delta.clamp(-eps, eps)
    else:
        delta = delta.renorm(2, dim=0, maxnorm=eps)
    return (x + delta).clamp(0, 1)


def random_offset(x: Tensor, eps: float, norm: str = "linf", seed: int = 0) -> Tensor:
    """Draw, for each image, a point uniformly from the ball of radius eps around 0."""
    offsets = torch.empty(x.shape)
    for offset, generator in zip(offsets, generators(x, seed), strict=True):
        if norm == "linf":
            offset.uniform_(-eps, eps, generator=generator)
        else:
            radius = eps * torch.rand((), generator=generator) ** (1 / offset.numel())
            offset.normal_(generator=generator)
            offset *= radius / offset.norm()
    return offsets.to(x)


@guarded
def pgd(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    eps: float,
    *,
    steps: int = 10,
    step_size: float | None = None,
    norm: str = "linf",
    targeted: bool = False,
    random_start: bool = True,
    stop_early: bool = False,
    seed: int = 0,
    on_step: Callable[[Tensor], object] | None = None,
) -> Tensor:
    """Step away from class y, or towards it if targeted; project; repeat.

    Projected gradient descent (Madry et al., 2018) in the "linf" or "l2"
    norm. With stop_early, an image stops once it fools the model.
    on_step receives the current batch of images after each step.
    """
    alpha = 2.5 * eps / steps if step_size is None else step_size
    start = x + random_offset(x, eps, norm, seed) if random_start else x
    x_adv = project(start, x, eps, norm)
    todo = torch.arange(len(x), device=x.device)
    guide = steering(model)  # the model, or a faster copy of it

    for _ in range(steps):
        logits, backward = forward_pass(guide, x_adv, y, todo)
        if stop_early:
            done = fooled(model, x_adv[todo], y[todo], targeted, logits, guide)
            todo = todo[~done]
            if len(todo) == 0:
                break
        gradient = backward(todo)
        step = alpha * steepest_step(-gradient if targeted else gradient, norm)
        x_adv[todo] = project(x_adv[todo] + step, x[todo], eps, norm)
        if on_step:
            on_step(x_adv.clone())
    return x_adv
