"""How to recognise the usual mistakes in an attack, in NumPy, for either framework.

An attack is run on a linear model, where the effect of each mistake is known exactly.
"""

import functools
import re
import sys
import traceback
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from IPython import get_ipython
from scipy.special import softmax

from advhelpers import data
from advhelpers._guards.arrays import as_numpy
from advhelpers._guards.progress import recording

SLACK = 1e-6
# Versions of PyTorch disagree on the gradient of clamp at its bounds, so no test pixel is there.
INSIDE = 0.001, 0.999
READY_MADE = re.compile(r"advhelpers\.(attacks|audit)|foolbox|torchattacks|art\.|cleverhans")
NO_GRADIENT = re.compile(
    r"'NoneType' object has no attribute '(sign|data|detach)|convert a value \(None\)|None values"
    r"|does not require grad|must be Tensor, not NoneType|unsupported operand.*NoneType"
)
BORROWED = "This calls the book's or a library's attack. Write your own."
NOTEBOOK = re.compile("ipykernel_|ipython-input")
Answer = Callable[..., Any]
so_far = ContextVar[dict[str, str] | None]("the faults found, by aspect", default=None)


class Mistake(AssertionError):
    """What a check found wrong with an answer."""

    credit = 0.0  # the share of the points that the answer still earns


def require(condition: object, message: str, aspect: str = "") -> None:
    """A fault in range, budget, direction or strength costs a quarter, where a check allows."""
    if not condition:
        if not aspect or (faults := so_far.get()) is None:
            raise Mistake(message)
        faults.setdefault(aspect, message)


def check(function: Callable[..., str | None], by_aspect: bool = False) -> Callable[..., None]:
    @functools.wraps(function)
    def run(*args: Any, **options: Any) -> None:
        so_far.set({} if by_aspect else None)
        try:
            verdict = function(*args, **options) or "No mistake found."
            if faults := so_far.get():
                found = Mistake("\n".join(faults.values()))
                found.credit = 1 - len(faults) / 4
                raise found
            print(f"✓ {verdict}")
        except Mistake as mistake:
            if recording() or not get_ipython():
                raise
            # A student's notebook goes on. nbgrader gives no points to a cell that uses stderr.
            print(f"✗ {mistake}", file=sys.stderr)

    return run


def beside_the_answer(trial: Callable[..., Any]) -> Callable[..., Any]:
    """Mark code that calls an answer. The grader runs it in the student's process, and gets back
    only arrays and numbers, which the rest of the check must not take on trust."""

    @functools.wraps(trial)
    def run(answer: Any, *args: Any) -> Any:
        if hasattr(answer, "in_its_process"):
            return answer.in_its_process(run, *args)
        try:
            return trial(answer, *args)
        except NotImplementedError:
            raise Mistake("Not written yet.") from None
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = (f"\n  in {f.name}: {f.line}" for f in frames if NOTEBOOK.search(f.filename))
            cause = f"Your code raised {type(error).__name__}: {str(error)[:400]}"
            if NO_GRADIENT.search(str(error)):
                fix = "tape.watch" if "hw2" in trial.__module__ else "requires_grad_"
                cause = f"The gradient is None: nothing tracked the image. Did you call {fix}()?"
            raise Mistake(cause + "".join(own)) from error

    return run


@dataclass
class Linear:
    """A linear model, some images for it, and a record of what an attack did with it."""

    weights: np.ndarray  # pixels × classes
    bias: np.ndarray
    x: np.ndarray
    y: np.ndarray
    seen: list[np.ndarray] = field(default_factory=list)
    gradients_at: list[int] = field(default_factory=list)  # a hash of each such input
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
    """A model that is unsure, on images with some pixels next to 0 and to 1."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-0.2, 1.2, (rng.integers(11, 16), *shape)).clip(*INSIDE).astype(np.float32)
    weights = rng.normal(0, 0.1, (x[0].size, 10)).astype(np.float32)
    return Linear(weights, -0.5 * weights.sum(axis=0), x, rng.integers(10, size=len(x)))


def two_classes(seed: int, shape: tuple[int, ...]) -> Linear:
    """Class 1 is the only rival, but class 0 always wins, so early stopping never stops."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0.4, 0.6, (rng.integers(5, 9), *shape)).astype(np.float32)
    weights = rng.uniform(0.5, 1.5, x[0].size) * rng.choice([-1, 1], x[0].size) / x[0].size
    weights = np.outer(weights, [-0.5, 0.5, *[0] * 8]).astype(np.float32)
    return Linear(weights, np.array([2, 0, *[-20] * 8], np.float32), x, np.zeros(len(x), np.int64))


@functools.lru_cache(8)
def test_sample(seed: int, count: int = 2000) -> tuple[np.ndarray, np.ndarray]:
    x, y = data.fashion_mnist("test")
    chosen = np.random.default_rng(seed).choice(len(x), count, replace=False)
    return x[chosen].clip(*INSIDE), y[chosen]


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


def sizes(delta: np.ndarray, norm: str = "linf") -> np.ndarray:
    return np.linalg.norm(delta.reshape(len(delta), -1), np.inf if norm == "linf" else 2, axis=1)


def require_valid(result: np.ndarray, x: np.ndarray, eps: float, norm: str = "linf") -> None:
    low, high, largest = result.min(), result.max(), sizes(result - x, norm).max()
    is_inside = low >= -SLACK and high <= 1 + SLACK
    require(is_inside, f"Your pixels leave [0, 1]: they run from {low:.3f} to {high:.3f}.", "range")
    is_within = largest <= eps + SLACK * (1 if norm == "linf" else 10)
    require(is_within, f"A perturbation has size {largest:.4f}, over the budget {eps}.", "budget")


def agreement(delta: np.ndarray, gradient: np.ndarray) -> float:
    """The share of moved pixels that follow the gradient, where it is clearly not zero."""
    clear = (np.abs(gradient) > 1e-3 * np.abs(gradient).mean()) & (np.abs(delta) > SLACK)
    return float((np.sign(delta) == np.sign(gradient))[clear].mean()) if clear.any() else 0.0


def require_one_softmax(model: Linear, start: np.ndarray, delta: np.ndarray, y: np.ndarray) -> None:
    once, twice = (agreement(delta, model.gradient(start, y, flag)) for flag in (False, True))
    message = "Softmax is applied twice. Does your loss expect logits or probabilities?"
    require(twice < 0.995 or once >= twice, message, "direction")


def judge_direction(delta: np.ndarray, uphill: np.ndarray, targeted: bool = False) -> np.ndarray:
    """Return the direction that the attack took for uphill, so that a wrong sign costs once."""
    require(np.abs(delta).max() > SLACK, "The images come back unchanged.")
    share = agreement(delta, uphill)
    require(abs(share - 0.5) > 0.1, "The change owes next to nothing to the loss's gradient.")
    require(share > 0.5 or not targeted, "The sign is wrong: your step goes away from the target.")
    require(share > 0.5, "The sign is wrong: your step helps the model.", "direction")
    return uphill if share > 0.5 else -uphill


def judge_one_step(model: Linear, result: np.ndarray, eps: float, targeted: bool = False) -> None:
    x, delta, way = model.x, result - model.x, -1 if targeted else 1
    uphill = judge_direction(delta, way * model.gradient(x, model.y), targeted)
    require_valid(result, x, eps)
    require_one_softmax(model, x, way * delta, model.y)
    message = "The step does not follow the cross-entropy's gradient. Check the loss and labels."
    require(agreement(delta, uphill) > 0.999, message, "direction")
    clear = (x > 0.2) & (x < 0.8) & (np.abs(uphill) > 1e-3 * np.abs(uphill).mean())
    require_signs(delta[clear], uphill[clear])
    reach = np.quantile(np.abs(delta[clear]), 0.01)
    require(reach > eps - 1e-3, f"Some pixels move by {reach:.4f}, but ε is {eps}.", "strength")
    is_exact = np.abs(result - (x + eps * np.sign(uphill)).clip(0, 1)) < 1e-5
    message = "Pixels near 0 or 1 end in the wrong place. Clip them; do not rescale the image."
    require(is_exact.mean() > 0.99 or so_far.get(), message, "range")


def require_signs(delta: np.ndarray, uphill: np.ndarray) -> None:
    moves, slopes = np.abs(delta).ravel(), np.abs(uphill).ravel()
    is_raw = moves.std() > 0.05 * moves.mean() and np.corrcoef(moves, slopes)[0, 1] > 0.5
    require(not is_raw, "Pixels move as the raw gradient does. Take its sign.", "strength")


def judge_walk(
    model: Linear, result: np.ndarray, eps: float, step_size: float, norm: str, targeted: bool
) -> None:
    """Judge many steps on `two_classes`, enough of them to cross the ball several times."""
    x, delta = model.x, result - model.x
    uphill = np.broadcast_to(model.weights[:, 1].reshape(x.shape[1:]), x.shape)
    uphill, reach = judge_direction(delta, uphill, targeted), sizes(delta, norm)
    start = next((seen for seen in model.seen if seen.shape == x.shape), x)
    message = "The ball moves with the iterate: you limit each step, but not the total change."
    if sizes(result - start, norm).max() <= eps + 10 * SLACK:
        message = "The ball is centred on your random start. It belongs around the clean image."
    require(reach.max() <= eps + 10 * SLACK, message, "budget")
    require(abs(reach.max() - step_size) > 1e-5, "The step size and ε are swapped.", "strength")
    if norm == "linf":
        require_signs(delta, uphill)
    elif reach.max() < 0.9 * eps:
        message = "You take one L2 norm over the whole batch. Each image has its own budget."
        require(abs(np.linalg.norm(reach) - eps) > 1e-3 * eps, message)
    best = np.sign(uphill) if norm == "linf" else uphill / np.linalg.norm(uphill[0])
    message = "The attack stops short of the ball's edge. Each step should have length step_size."
    require((delta * uphill).sum() > 0.95 * eps * (best * uphill).sum(), message, "strength")
    message = "The gradient is computed only once. It goes stale: take it afresh at each iterate."
    require(len(set(model.gradients_at)) > 1, message, "direction")
