"""The one door for models. Whatever goes in, a function from N×C×H×W to N×K logits comes out."""

import functools
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from advhelpers._guards.arrays import scores_in
from advhelpers._guards.tensors import check_labels
from advhelpers._speed import fast_copy

SMALLEST_PROBABILITY = 1e-36
EXPORTED_IN_TRAINING = r"dropout_?\.default\(.*, True\)|batch_norm\.default\(.*, True, \d"
# PyTorch keeps 2 MB or so for each batch size that a CPU convolves. Once a model has met this
# many sizes, a new one is run as a multiple of 16 and a remainder, which bounds their number.
FREE_BATCH_SIZES = 8
_batch_sizes = WeakKeyDictionary[nn.Module, set[int]]()


def forward_from_anywhere(model: nn.Module, x: Tensor) -> Tensor:
    """The one replacement for forward() that changes no output."""
    device = next(model.parameters(), x).device
    return type(model).forward(model, x.to(device)).to(x.device)


forward_from_anywhere.__name__ = "forward"  # which pickle looks up, to save a model


def _own_tensors(model: nn.Module) -> list[Tensor]:
    """Return the weights and buffers, but for those of parts that fetch their own input."""
    forwards = ((part, vars(part).get("forward")) for part in list(model.modules())[1:])
    parts = [part for part, f in forwards if getattr(f, "__func__", 0) is forward_from_anywhere]
    fetching = {id(t) for part in parts for t in (*part.parameters(), *part.buffers())}
    return [t for t in (*model.parameters(), *model.buffers()) if id(t) not in fetching]


class _LastStep(TorchFunctionMode):
    """Remembers the last softmax, sigmoid or linear layer, and what went into it."""

    step: tuple[str, Tensor, Tensor] | None = None

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        name = getattr(function, "__name__", "").partition(".")[0]
        if name in ("softmax", "sigmoid", "linear") and args:
            self.step = name, args[0], result
        return result

    def behind(self, scores: Tensor) -> tuple[str, Tensor]:
        """Return the name and input of that step, if it is what made these scores."""
        name, given, result = self.step or ("", scores, scores)
        is_final = (result.data_ptr(), result.numel()) == (scores.data_ptr(), scores.numel())
        return (name, given) if is_final else ("", scores)


class Classifier(nn.Module):
    """Runs a model as it is, on a copy of the images. `y` is checked against its classes."""

    def __init__(self, model: nn.Module, y: Tensor | None = None) -> None:
        super().__init__()
        self.model, self.y, self.training = model, y, False
        self.gives_probabilities: bool | None = None
        tensors = _own_tensors(model)
        kinds = ({"device": t.device, "dtype": t.dtype} for t in tensors if t.is_floating_point())
        self.like: dict[str, Any] = next(kinds, {})

    @functools.cached_property
    def guide(self) -> "Classifier":
        """The same door around the model's faster copy, or else around the model."""
        guide = Classifier(fast_copy(self.model), self.y)
        guide.like = self.like  # the copy rounds the images itself
        return guide

    def placed(self, x: Tensor) -> Tensor:
        return x.to(self.like.get("device"))

    def forward(self, x: Tensor) -> Tensor:
        if len(sizes := _batch_sizes.setdefault(self.model, set())) < FREE_BATCH_SIZES:
            sizes.add(len(x))
        cut = (len(x) - 2) // 16 * 16  # leaves two or more, for models that squeeze
        is_whole = len(x) in sizes or len(x) % 16 == 0 or cut <= 0 or self.training or not x.is_cpu
        parts = [x] if is_whole else [x[:cut], x[cut:]]
        logits = torch.cat([self._logits(part) for part in parts]).to(x.device)
        if self.y is not None:
            check_labels(self.y, logits.shape[1])
            self.y = None
        return logits

    def _scores(self, x: Tensor) -> Tensor:
        outputs = self.model(x.to(**self.like, copy=True, memory_format=torch.contiguous_format))
        if not isinstance(outputs, Tensor):
            dense = (layer for layer in self.model.modules() if isinstance(layer, nn.Linear))
            outputs = scores_in(outputs, feature_widths={layer.in_features for layer in dense})
        if isinstance(outputs, Tensor) and outputs.shape[2:].numel() == 1:
            is_squeezed = len(x) == 1 and outputs.ndim < 2
            if is_squeezed or outputs.shape[:1] == (len(x),):
                return outputs.reshape(len(x), -1)
        raise ValueError(
            f"The model must return N×K scores for N = {len(x)} images, as a tensor or in a dict, "
            f"a tuple or .logits. It returned {getattr(outputs, 'shape', type(outputs))}."
        )

    @torch.no_grad()
    def _are_probabilities(self, scores: Tensor, x: Tensor) -> bool:
        if ((scores < 0) | (scores > 1)).any():
            return False
        # Logits can lie in [0, 1] by chance. Ask about black and white too, or go far beyond them
        # for a single score, which has no sum to give it away.
        levels = (0, 1) if scores.shape[1] > 1 else (-1e3, 1e3)
        with _LastStep() as last:
            black, white = (self._scores(torch.full_like(x, level)) for level in levels)
        step, p = last.behind(white)[0], torch.cat([scores, black, white]).float()
        adds_up = p.shape[1] == 1 or not ((p.sum(dim=1) - 1).abs() > 0.01).any()
        return step == "sigmoid" or (step != "linear" and adds_up and not ((p < 0) | (p > 1)).any())

    def _logits(self, x: Tensor) -> Tensor:
        if not self.gives_probabilities:
            z = self._scores(x)
            if self.gives_probabilities is None:
                self.gives_probabilities = self._are_probabilities(z, x)
        if self.gives_probabilities:
            # Probabilities saturate, so take the logits behind them wherever those can be seen.
            with _LastStep() as last:
                p = self._scores(x)
            step, z = last.behind(p)
            if not step:
                p = torch.cat([1 - p, p], dim=1) if p.shape[1] == 1 else p
                z = p.float().clamp(min=SMALLEST_PROBABILITY).log()
        z = z.reshape(len(x), -1).to(torch.promote_types(z.dtype, torch.float32))
        return torch.cat([torch.zeros_like(z), z], dim=1) if z.shape[1] == 1 else z


def _set_modes(modes: dict[nn.Module, bool]) -> None:
    # By its own methods, parents first: a layer may do more there than set a flag, as LoRA does.
    for layer, training in modes.items():
        if getattr(layer, "training", training) != training:
            try:
                layer.train() if training else layer.eval()
            except NotImplementedError:  # an exported model keeps the mode that it had
                if not training and re.search(EXPORTED_IN_TRAINING, getattr(layer, "code", "")):
                    raise ValueError("Call model.eval(), then export the model again.") from None


@contextmanager
def opened(model: nn.Module, y: Tensor | None = None) -> Iterator[Classifier]:
    """Yield the model behind the door: in eval mode and full float32, with gradients on."""
    modes = {layer: getattr(layer, "training", False) for layer in model.modules()}
    cudnn: Any = torch.backends.cudnn
    with ExitStack() as undo, torch.inference_mode(False), torch.enable_grad():
        undo.callback(_set_modes, modes)
        _set_modes(dict.fromkeys(modes, False))
        if torch.cuda.is_initialized():  # where convolutions default to ten bits of precision
            for kind in (cudnn.conv, cudnn.rnn):
                undo.callback(setattr, kind, "fp32_precision", kind.fp32_precision)
            undo.callback(setattr, cudnn, "allow_tf32", cudnn.conv.fp32_precision == "tf32")
            cudnn.allow_tf32 = False  # setting fp32_precision alone makes cudnn.flags() raise
        yield Classifier(model, y)
