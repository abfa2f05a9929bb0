"""The book's PyTorch classifiers. Each takes pixels in [0, 1] and returns logits."""

import difflib
from collections.abc import Sequence
from pathlib import Path
from types import MethodType
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from advhelpers import _speed
from advhelpers._files import class_names
from advhelpers._files.downloads import fetch_weights
from advhelpers._guards.arguments import check_choice, checked, checker, rule
from advhelpers._guards.classifier import forward_from_anywhere, opened
from advhelpers._guards.exactness import alterations
from advhelpers._guards.loops import batch_size
from advhelpers._guards.tensors import at_door, module, seeded

CHECKPOINTS = Path(__file__).parent / "checkpoints"

# timm's default weights for a bare name change between releases; the book's must not.
PINNED_WEIGHTS = {
    "inception_v3": "inception_v3.tv_in1k",
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
    "mobilenetv3_large_100": "mobilenetv3_large_100.ra_in1k",
}


def _per_channel(values: Any) -> Tensor:
    return torch.as_tensor(values, dtype=torch.float32).reshape(-1, 1, 1).clone()


class Normalised(nn.Module):
    """A network with its normalisation in front, so that it takes pixels in [0, 1].

    `mean` and `std` hold a number per channel. `size` is the image side that it was trained on.
    """

    @checker(
        network=module,
        mean=rule("a number per channel", lambda t: len(t) and t.isfinite().all(), _per_channel),
        std=rule("a number above 0 per channel", lambda t: t.min() > 0, _per_channel),
    )
    def __init__(self, network: nn.Module, mean: Any, std: Any, size: int) -> None:
        super().__init__()
        self.network, self.size = network, size
        self.mean, self.std = nn.Buffer(mean), nn.Buffer(std)

    def forward(self, x: Tensor) -> Tensor:
        return self.network((x - self.mean) / self.std)


@at_door
def allow_fast_copy(model: nn.Module) -> nn.Module:
    """Let `attacks.pgd` and `audit` take their gradients from a faster copy. Returns the model.

    The copy has BatchNorm folded in, and is in bfloat16 where the CPU has that. It follows the
    weights, and is dropped once anything else changes. Verdicts still come from the model.
    """
    if found := [fault for layer in model.modules() for fault in alterations(layer)]:
        raise ValueError(f"The model has {found[0]}, which a copy would lose. Attack it as it is.")
    try:
        _speed.folded(model)
    except Exception as error:  # tracing runs the model's own code
        raise ValueError(f"The model cannot be traced ({error}). Attack it as it is.") from error
    _speed.opted_in[model] = _speed.structure(model)
    return model


@at_door
def on_gpu(model: Any) -> Any:
    """Move a model to the CUDA device, if there is one, and return it.

    Images may stay on the CPU: the model fetches them, and sends its logits back.
    """
    if torch.cuda.is_available():
        model.to(memory_format=torch.contiguous_format).cuda()
        model.forward = MethodType(forward_from_anywhere, model)
    return model


@checked
def imagenet_classifier(name: str = "inception_v3") -> Normalised:
    """Return a pretrained ImageNet model from timm, in eval mode; `.size` is its image side.

    The weights are downloaded from Hugging Face on first use, and cached.
    """
    import timm

    full_name = PINNED_WEIGHTS.get(name, name)
    available = timm.list_pretrained()
    if not any(full_name in (known, known.split(".")[0]) for known in available):
        close = difflib.get_close_matches(name, [*PINNED_WEIGHTS, *available]) or PINNED_WEIGHTS
        raise ValueError(f"timm has no model with the name {name!r}. Try {', '.join(close)}.")
    config: Any = timm.get_pretrained_cfg(full_name)
    if config.num_classes != 1000 or "in1k" not in str(config.tag):
        raise ValueError(f"{name} lacks ImageNet's 1,000 classes. Choose a name ending in in1k.")
    if not config.hf_hub_id:
        raise ValueError(f"The weights of {name} are not on Hugging Face. Choose another model.")
    # custom_load would make older versions of timm read the file as NumPy's format.
    weights = {"file": fetch_weights(config.hf_hub_id), "custom_load": False}
    with seeded(0):
        network = timm.create_model(full_name, True, pretrained_cfg_overlay=weights)
    model = Normalised(network, config.mean, config.std, config.input_size[-1]).eval()
    # CPUs convolve faster with the channels last in memory. On CUDA, that order can give a wrong
    # gradient: https://github.com/pytorch/pytorch/issues/188344
    if not torch.accelerator.is_available():
        model.to(memory_format=torch.channels_last)
    if full_name in (PINNED_WEIGHTS["inception_v3"], PINNED_WEIGHTS["resnet18"]):
        _speed.opted_in[model] = _speed.structure(model)
    return model


def imagenet_names() -> tuple[str, ...]:
    """Return the names of ImageNet's 1,000 classes, in the order of the logits."""
    return class_names.official()


@checked
def search_classes(text: str) -> list[str]:
    """Return the ImageNet names that fit a name, a synonym or a word such as "dog", best first."""
    return [imagenet_names()[number] for number in class_names.search(text)]


@checked
def imagenet_class(name: str) -> int:
    """Return the number of the ImageNet class with this name, or with this synonym."""
    if len(numbers := class_names.called(name)) == 1:
        return numbers[0]
    found = search_classes(name)
    hint = f"Did you mean {', '.join(found[:5])}?" if found else "See models.imagenet_names()."
    raise ValueError(f"ImageNet has no class with the name {name!r}. {hint}")


def fashion_network() -> nn.Sequential:
    """Return an untrained network for N×1×28×28 images, with three convolutions."""
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU()),
        *(nn.Conv2d(16, 32, 4, stride=2, padding=1), nn.ReLU()),
        *(nn.Conv2d(32, 64, 4, stride=2, padding=1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)),
    )


@checked
def small_network(seed: int = 0) -> nn.Sequential:
    """Return an untrained network for N×1×28×28 images that trains in seconds."""
    with seeded(seed):
        return nn.Sequential(
            *(nn.Conv2d(1, 16, 4, stride=2, padding=1), nn.ReLU()),
            *(nn.Conv2d(16, 32, 4, stride=2, padding=1), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(32 * 7 * 7, 100), nn.ReLU(), nn.Linear(100, 10)),
        ).to(memory_format=torch.channels_last)


@checked
def fashion_classifier(name: str = "standard") -> nn.Sequential:
    """Return a trained Fashion-MNIST model, in eval mode.

    "standard" was trained on clean images, "robust" against PGD at ε = 0.1, and "certified"
    against interval bounds at ε = 0.1.
    """
    check_choice("name", name, sorted(path.stem for path in CHECKPOINTS.glob("*.safetensors")))
    with seeded(0):
        model = fashion_network()
    model.load_state_dict(load_file(CHECKPOINTS / f"{name}.safetensors"))
    return model.to(memory_format=torch.channels_last).eval()


def _logits(model: nn.Module, x: Tensor, y: Tensor | None = None) -> Tensor:
    with opened(model, y) as door, torch.no_grad():
        return torch.cat([door(batch) for batch in x.detach().split(batch_size(x))])


@at_door
def logits(model: nn.Module, x: Tensor) -> Tensor:
    """Return the N×K logits, computed in eval mode, in batches, without gradients."""
    return _logits(model, x)


@at_door
def predicts(model: nn.Module, x: Tensor, y: Any) -> Tensor:
    """Return, for each image, whether the model's answer is y.

    An untargeted attack succeeds where this is False for the true labels; a targeted attack
    succeeds where it is True for the targets.
    """
    scores = _logits(model, x, y)
    return (scores.argmax(dim=1) == y.to(x.device)) & ~scores.isnan().any(dim=1)


@at_door
def top_classes(
    model: nn.Module, x: Tensor, names: Sequence[str] | None = None, k: int = 5
) -> dict[str, float]:
    """Return the k likeliest classes of one image with their probabilities, likeliest first.

    `names` is a list or {class number: name}, and defaults to ImageNet's.
    """
    scores = _logits(model, x)
    names = names or imagenet_names()
    if scores.shape != (1, len(names)):
        raise ValueError(
            f"Expected one image and {len(names)} classes, but the logits have shape "
            f"{tuple(scores.shape)}. Pass x[:1], and your model's class names as names."
        )
    top = scores[0].softmax(dim=0).topk(min(k, len(names)))
    return {names[i]: p for i, p in zip(top.indices.tolist(), top.values.tolist(), strict=True)}
