"""What surrounds an attack: input checks, eval mode, devices, batching and seeded noise."""

import functools
import itertools
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Concatenate, ParamSpec

import numpy as np
import torch
from torch import Tensor, nn

from advhelpers._steering import is_rounded
from advhelpers._validate import check_count, check_pixels, check_size

Labels = Tensor | np.ndarray | Sequence[int] | int
Options = ParamSpec("Options")

# Bounds the memory of a backward pass: 4 photos, or 256 Fashion-MNIST images.
VALUES_PER_BATCH = 1_100_000
IMAGES_PER_BATCH = 256
CLEAR_LEAD = 1e-3  # of the largest logit: far beyond what float32's rounding can undo


def batch_size(x: Tensor) -> int:
    return max(1, min(IMAGES_PER_BATCH, VALUES_PER_BATCH // x[0].numel()))


def check_images(x: Tensor) -> None:
    if not isinstance(x, Tensor):
        raise ValueError(
            f"x must be a torch tensor, not {type(x).__name__}. "
            "Use images.load_image(photo) or torch.from_numpy(array)."
        )
    shape = tuple(x.shape)
    if x.ndim != 4 or x.numel() == 0:
        raise ValueError(
            f"x must have shape N×C×H×W with at least one image, not {shape}. "
            "x[None] adds a batch axis to one image; x[:, None] adds a channel axis to grey images."
        )
    if shape[1] > 4 and shape[3] in (1, 3):
        raise ValueError(f"x has shape {shape}, with channels last. Use x.permute(0, 3, 1, 2).")
    if x.dtype not in (torch.float32, torch.float64):
        raise ValueError(
            f"x must hold float32 pixels in [0, 1], not {x.dtype}. "
            "Use x.float(), and divide 0-255 values by 255."
        )
    check_pixels(x.detach())


def as_labels(y: Labels, count: int) -> Tensor:
    try:
        labels = torch.atleast_1d(torch.as_tensor(y))
    except (TypeError, ValueError, RuntimeError):
        raise ValueError(
            f"y must hold class numbers, not {y!r}. models.imagenet_class(name) finds a number."
        ) from None
    if labels.shape != (count,):
        raise ValueError(
            f"y must hold one label per image, shape ({count},), not {tuple(labels.shape)}. "
            "For one-hot labels use y.argmax(1); to repeat one label use [label] * len(x)."
        )
    if labels.is_floating_point() or labels.dtype == torch.bool:
        raise ValueError(f"y must hold whole class numbers, not {labels.dtype}. Use y.long().")
    return labels.long()


def check_labels(y: Tensor, classes: int) -> None:
    if y.min() < 0 or y.max() >= classes:
        raise ValueError(
            f"Labels run from {int(y.min())} to {int(y.max())}, but the model has {classes} "
            f"classes. Use labels from 0 to {classes - 1}."
        )


def check_logits(logits: Tensor, y: Tensor) -> None:
    check_labels(y, logits.shape[1])
    if not logits.requires_grad:
        raise ValueError(
            "No gradient reaches the input. Remove detach(), no_grad() or NumPy from the model."
        )


def placed(x: Tensor, model: nn.Module) -> Tensor:
    """Return x on the model's device and in its precision."""
    tensors = itertools.chain(model.parameters(), model.buffers())
    return x.to(next((tensor for tensor in tensors if tensor.is_floating_point()), x))


def logits_of(model: nn.Module, x: Tensor) -> Tensor:
    """Return `model(x)` on x's device, refusing outputs that are not N×K logits."""
    try:
        logits = model(placed(x, model))
    except RuntimeError as error:
        if not any(word in str(error) for word in ("shape", "size", "channels")):
            raise
        raise ValueError(
            f"The model cannot take images of shape {tuple(x.shape)}: {error}. "
            "Give them the size and channels that it was trained on."
        ) from error
    if not isinstance(logits, Tensor) or logits.ndim != 2 or logits.shape[1] < 2:
        raise ValueError(
            "The model must return one N×K tensor of logits, with K of 2 or more. "
            "Turn a single score z into two with torch.cat([-z, z], dim=1) / 2."
        )
    scores = logits.detach()
    if scores.min() >= 0 and (scores.sum(dim=1) - 1).abs().max() < 1e-5:
        raise ValueError(
            "The model returns probabilities, whose gradients vanish when it is confident. "
            "Remove its final softmax, so that it returns logits."
        )
    return logits.to(x.device)


def usable(gradient: Tensor) -> Tensor:
    """Return the gradient with NaN set to 0, warning when it cannot guide an attack."""
    largest = gradient.abs().amax(dim=(1, 2, 3))
    if largest.isfinite().all() and largest.all():
        return gradient
    warnings.warn(
        "The gradient is zero, NaN or infinite for some images, so the attack may not move them. "
        "That is no evidence of robustness.",
        stacklevel=2,
    )
    return gradient.nan_to_num()


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Run in eval mode, then give each layer its own mode back."""
    training = [layer for layer in model.modules() if layer.training]
    if training:
        model.eval()
    # By default, recent GPUs convolve float32 with only ten bits of precision.
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    precision, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = precision
        for layer in training:
            layer.training = True


@contextmanager
def differentiating(model: nn.Module) -> Iterator[None]:
    """Run in eval mode with gradients on, even where the caller has switched them off."""
    with evaluating(model), torch.inference_mode(False), torch.enable_grad():
        yield


def leads(logits: Tensor, y: Tensor) -> Tensor:
    """Return the true class's lead over each class, and infinity over itself."""
    lead = (logits.gather(1, y[:, None]) - logits).nan_to_num(torch.inf, torch.inf, -torch.inf)
    return lead.scatter(1, y[:, None], torch.inf)


def fooled(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    targeted: bool,
    hint: Tensor,
    guide: nn.Module | None = None,
) -> Tensor:
    """Return which images fool the model, asking it only where the logits `hint` say so.

    A clear lead needs no second opinion if `hint` is from `guide`, a copy in full precision.
    The model itself is always asked again, since its answer may be random.
    """
    verdicts = (hint.argmax(dim=1) == y) == targeted
    unsure = verdicts.clone()
    if unsure.any() and guide is not None and guide is not model and not is_rounded(guide):
        unsure &= ~(leads(hint, y).amin(dim=1).abs() > CLEAR_LEAD * hint.abs().amax(dim=1))
    if unsure.any():
        with evaluating(model), torch.no_grad():
            verdicts[unsure] = (logits_of(model, x[unsure]).argmax(dim=1) == y[unsure]) == targeted
    return verdicts


def guarded(
    attack: Callable[Concatenate[nn.Module, Tensor, Tensor, float, Options], Tensor],
) -> Callable[Concatenate[nn.Module, Tensor, Labels, float, Options], Tensor]:
    """Make an attack check its arguments and work in batches on the model's device."""

    @functools.wraps(attack)
    def run(
        model: nn.Module,
        x: Tensor,
        y: Labels,
        eps: float,
        *args: Options.args,
        **options: Options.kwargs,
    ) -> Tensor:
        check_images(x)
        norm = str(options.get("norm", "linf"))
        check_size("eps", eps, norm)
        if options.get("step_size") is not None:
            check_size("step_size", options["step_size"], norm)
        check_count("steps", options.get("steps", 1))
        labels = as_labels(y, len(x))
        device = placed(x[:1], model).device
        x_adv = torch.empty_like(x)
        size = batch_size(x)
        for start in range(0, len(x), size):
            part = slice(start, start + size)
            batch = x[part].detach().clamp(0, 1).to(device)
            x_adv[part] = attack(model, batch, labels[part].to(device), eps, *args, **options)
        return x_adv

    return run


def generators(x: Tensor, seed: int) -> Iterator[torch.Generator]:
    """Yield a generator per image, seeded by its pixels, so batching cannot change its noise."""
    generator = torch.Generator()
    for image in x.detach().cpu().contiguous().numpy():
        yield generator.manual_seed(zlib.crc32(image.data, seed))
