"""How to recognise the usual mistakes in an attack, in NumPy, for either framework.

An attack is run on a linear model, where the effect of each mistake is known exactly.
"""

import contextlib
import functools
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from IPython import get_ipython
from scipy.special import softmax

from advhelpers import data
from advhelpers._guards.arrays import as_numpy
from advhelpers._guards.progress import recording

SLACK = 1e-6
READY_MADE = re.compile(r"advhelpers\.(attacks|audit)|foolbox|torchattacks|art\.|cleverhans")
NO_GRADIENT = re.compile(
    r"'NoneType' object has no attribute '(sign|data|detach)|convert a value \(None\)|None values"
    r"|does not require grad|must be Tensor, not NoneType|unsupported operand.*NoneType"
)
Answer = Callable[..., Any]


class Mistake(AssertionError):
    """What a check found wrong with an answer."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise Mistake(message)


def check(function: Callable[..., str | None]) -> Callable[..., None]:
    @functools.wraps(function)
    def run(*args: Any, **options: Any) -> None:
        try:
            print(f"✓ {function(*args, **options) or 'No mistake found.'}")
        except Mistake as mistake:
            if recording() or not get_ipython():
                raise
            # A student's notebook goes on. nbgrader gives no points to a cell that uses stderr.
            frames = traceback.extract_tb(getattr(mistake.__cause__, "__traceback__", None))
            own = [f for f in frames if re.search("ipykernel_|ipython-input", f.filename)]
            lines = [f"✗ {mistake}", *(f"  in {frame.name}: {frame.line}" for frame in own)]
            print(*lines, sep="\n", file=sys.stderr)

    return run


@contextlib.contextmanager
def student_code() -> Iterator[None]:
    """Turn whatever the student's function raises into a Mistake."""
    try:
        yield
    except Mistake:
        raise
    except NotImplementedError:
        raise Mistake("Not written yet.") from None
    except Exception as error:
        if NO_GRADIENT.search(str(error)):
            raise Mistake(
                "The gradient is None or missing: nothing was tracking the image when the loss "
                "was computed. Is it watched by the tape, or does it require a gradient?"
            ) from error
        raise Mistake(f"Your code raised {type(error).__name__}: {str(error)[:400]}") from error


@dataclass
class Linear:
    """A linear model, some images for it, and a record of what an attack did with it."""

    weights: np.ndarray  # pixels × classes
    bias: np.ndarray
    x: np.ndarray
    y: np.ndarray
    seen: list[np.ndarray] = field(default_factory=list)
    gradients_at: set[bytes] = field(default_factory=set)
    borrowed: bool = False

    def logits(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(len(x), -1) @ self.weights + self.bias

    def gradient(self, x: np.ndarray, y: np.ndarray, softmax_twice: bool = False) -> np.ndarray:
        p, one_hot = softmax(self.logits(x), axis=1), np.eye(len(self.bias))[y]
        slope = p - one_hot
        if softmax_twice:
            outer = softmax(p, axis=1) - one_hot
            slope = p * (outer - (p * outer).sum(axis=1, keepdims=True))
        return (slope @ self.weights.T).reshape(x.shape)

    def changes_seen(self) -> tuple[np.ndarray, np.ndarray]:
        """For each image that the model was shown: which of x it came from, and how it differs."""
        rows = np.concatenate(self.seen)
        origin = np.abs(rows[:, None] - self.x).reshape(len(rows), len(self.x), -1).max(2).argmin(1)
        return origin, rows - self.x[origin]

    def notice_caller(self) -> None:
        callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
        self.borrowed |= any(map(READY_MADE.match, callers))


def ten_classes(seed: int, shape: tuple[int, ...]) -> Linear:
    """A model that is unsure, on images with some pixels at 0 and at 1."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-0.2, 1.2, (rng.integers(11, 16), *shape)).clip(0, 1).astype(np.float32)
    weights = rng.normal(0, 0.1, (x[0].size, 10)).astype(np.float32)
    return Linear(weights, -0.5 * weights.sum(axis=0), x, rng.integers(10, size=len(x)))


def two_classes(seed: int, shape: tuple[int, ...]) -> Linear:
    """Class 1 is the only rival, but class 0 always wins, so early stopping never stops."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0.4, 0.6, (rng.integers(5, 9), *shape)).astype(np.float32)
    weights = rng.uniform(0.5, 1.5, x[0].size) * rng.choice([-1, 1], x[0].size) / x[0].size
    weights = np.outer(weights, np.arange(10) == 1).astype(np.float32)
    return Linear(weights, np.array([2, 0, *[-20] * 8], np.float32), x, np.zeros(len(x), np.int64))


def test_sample(seed: int, count: int = 2000) -> tuple[np.ndarray, np.ndarray]:
    x, y = data.fashion_mnist("test")
    chosen = np.random.default_rng(seed).choice(len(x), count, replace=False)
    return x[chosen], y[chosen]


def budget(seed: int) -> float:
    return round(np.random.default_rng(seed).uniform(0.06, 0.1), 3)


def as_images(result: Any, x: np.ndarray) -> np.ndarray:
    require(result is not None, "Your function returns None. Return the attacked images.")
    require(hasattr(result, "shape"), f"Return one tensor, not a {type(result).__name__}.")
    array = as_numpy(result)
    require(array.shape == x.shape, f"The result has shape {array.shape}, not {x.shape}.")
    require(array.dtype.kind == "f", "You return integers, which lose the perturbation.")
    require(np.isfinite(array).all(), "The result holds NaN or infinity. Did you divide by zero?")
    return array


def require_own_work(model: Linear) -> None:
    require(not model.borrowed, "This calls the book's or a library's attack. Write your own.")


def require_pixels(result: np.ndarray) -> None:
    low, high = result.min(), result.max()
    require(
        low >= -SLACK and high <= 1 + SLACK,
        f"Your pixels leave [0, 1]: they run from {low:.3f} to {high:.3f}.",
    )


def sizes(delta: np.ndarray, norm: str = "linf") -> np.ndarray:
    return np.linalg.norm(delta.reshape(len(delta), -1), np.inf if norm == "linf" else 2, axis=1)


def require_valid(result: np.ndarray, x: np.ndarray, eps: float, norm: str = "linf") -> None:
    require_pixels(result)
    largest = sizes(result - x, norm).max()
    allowed = eps + SLACK * (1 if norm == "linf" else 10)
    require(largest <= allowed, f"A perturbation has size {largest:.4f}, over the budget {eps}.")


def require_movement(result: np.ndarray, x: np.ndarray) -> None:
    require(np.abs(result - x).max() > SLACK, "The images come back unchanged.")


def agreement(delta: np.ndarray, gradient: np.ndarray) -> float:
    """The share of moved pixels that follow the gradient, where it is clearly not zero."""
    clear = (np.abs(gradient) > 1e-3 * np.abs(gradient).mean()) & (np.abs(delta) > SLACK)
    return float((np.sign(delta) == np.sign(gradient))[clear].mean()) if clear.any() else 0.0


def require_one_softmax(model: Linear, start: np.ndarray, delta: np.ndarray, y: np.ndarray) -> None:
    once, twice = (agreement(delta, model.gradient(start, y, flag)) for flag in (False, True))
    require(
        twice < 0.995 or once >= twice,
        "Softmax is applied twice. Does your loss expect logits or probabilities?",
    )


def require_direction(delta: np.ndarray, uphill: np.ndarray, targeted: bool) -> None:
    effect = "away from the target" if targeted else "the way that helps the model"
    require(agreement(delta, uphill) > 0.1, f"The sign is wrong: your step goes {effect}.")


def judge_one_step(model: Linear, result: np.ndarray, eps: float, targeted: bool = False) -> None:
    x, delta, way = model.x, result - model.x, -1 if targeted else 1
    uphill = way * model.gradient(x, model.y)
    require_movement(result, x)
    require_direction(delta, uphill, targeted)
    steps = np.abs(delta[(x > 0.2) & (x < 0.8) & (np.abs(uphill) > 1e-3 * np.abs(uphill).mean())])
    require(
        steps.std() < 0.05 * steps.mean(),
        "Pixels move by different amounts, as with the raw gradient. Each should move by ε.",
    )
    require(abs(steps.mean() - eps) < 1e-3, f"Pixels move by {steps.mean():.4f}, but ε is {eps}.")
    require_valid(result, x, eps)
    require_one_softmax(model, x, way * delta, model.y)
    require(
        agreement(delta, uphill) > 0.999,
        "The step does not follow the cross-entropy's gradient. Check the loss and its labels.",
    )
    room = np.where(uphill > 0, 1 - x, x)
    require(
        (np.abs(np.abs(delta) - np.minimum(room, eps)) < 1e-5).mean() > 0.995,
        "Pixels near 0 or 1 end in the wrong place. Clip them; do not rescale the image.",
    )


def judge_walk(
    model: Linear, result: np.ndarray, eps: float, step_size: float, norm: str, targeted: bool
) -> None:
    """Judge many steps on `two_classes`, enough of them to cross the ball several times."""
    x, delta = model.x, result - model.x
    uphill = np.broadcast_to(model.weights[:, 1].reshape(x.shape[1:]), x.shape)
    require_movement(result, x)
    require_direction(delta, uphill, targeted)
    reach = sizes(delta, norm)
    if reach.max() > eps + 10 * SLACK:
        start = next((seen for seen in model.seen if seen.shape == x.shape), x)
        require(
            sizes(result - start, norm).max() > eps + 10 * SLACK,
            "The ball is centred on your random start. It belongs around the clean image.",
        )
        raise Mistake(
            "The ball moves with the iterate: you limit each step, or nothing, but not the total "
            "change from the clean image."
        )
    require(abs(reach.max() - step_size) > 1e-5, "The step size and ε are swapped.")
    if norm == "l2" and reach.max() < 0.9 * eps:
        require(
            abs(np.linalg.norm(reach) - eps) > 1e-3 * eps,
            "You take one L2 norm over the whole batch. Each image has its own budget.",
        )
    best = np.sign(uphill) if norm == "linf" else uphill / np.linalg.norm(uphill[0])
    require(
        (delta * uphill).sum() > 0.95 * eps * (best * uphill).sum(),
        "The attack stops short of the edge of the ball. A raw gradient is too small a step: "
        "each step should have length step_size, for each image.",
    )
