"""The judge's view of a student's variables: data, stand-ins for functions, rebuilt models."""

import builtins
import json
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.numpy
import torch

from advhelpers.checks import Mistake
from tools.grading.sandbox import Process, ProcessLost

# Layers that the judge will rebuild, with the settings that it takes from the student.
POOLING = "pool_size strides padding"
LAYERS = {
    **dict.fromkeys(("Flatten", "Softmax", "GlobalAveragePooling2D"), ""),
    **dict.fromkeys(("MaxPooling2D", "AveragePooling2D"), POOLING),
    "Activation": "activation",
    "BatchNormalization": "epsilon center scale",
    "Conv2D": "filters kernel_size strides padding activation use_bias",
    "Dense": "units activation use_bias",
    "LeakyReLU": "negative_slope",
    "ReLU": "negative_slope max_value threshold",
    "Rescaling": "scale offset",
    "Reshape": "target_shape",
}
IDLE_AFTER_TRAINING = ("InputLayer", "Dropout", "GaussianNoise", "Identity")
MAX_LAYERS, MAX_WIDTH = 50, 60_000


class Raised(Exception):
    """The student's code raised an error, of the `kind` that it names."""

    def __init__(self, kind: str, text: str) -> None:
        self.kind, self.text = (
            str(part)[:600].encode(errors="replace").decode() for part in (kind, text)
        )
        super().__init__(self.text if kind == "Mistake" else f"{self.kind}: {self.text}")


class Unjudged(Mistake):
    """An answer that may be right, and needs a person."""


class NotFinite(Mistake):
    """A model's weights hold NaN or infinity."""


def decode(reply: bytes) -> Any:
    arrays = safetensors.numpy.load(reply)

    def unpack(item: Any) -> Any:
        if not isinstance(item, dict):
            return list(map(unpack, item)) if isinstance(item, list) else item
        ((kind, content),) = item.items()
        if kind == "dict":
            return {str(unpack(key)): unpack(part) for key, part in content}
        array = arrays.pop(content)  # once only, so that a small reply cannot become a large one
        return torch.tensor(array) if kind == "torch" else array

    return unpack(json.loads(arrays.pop("tree").tobytes()))


def ask(process: Process, seconds: float, *request: Any) -> Any:
    reply = process.exchange(request, seconds)
    try:
        error, value = decode(reply)
    except Exception:
        raise ProcessLost("broke the connection to the grader") from None
    if error and ("MemoryError" in str(error) or "allocate memory" in str(value)):
        raise ProcessLost("ran out of memory")
    if error:
        raise Raised(error, value)
    return value


@dataclass
class Function:
    process: Process
    seconds: float
    name: str

    def __call__(self, *args: Any, **options: Any) -> Any:
        return ask(self.process, self.seconds, "call", self.name, args, options)

    def in_its_process(self, trial: Any, *args: Any) -> Any:
        return ask(self.process, self.seconds, "try", self.name, trial, args)


def rebuild(layers: list[Any], probe: np.ndarray, outputs: np.ndarray) -> Any:
    """Make a Keras model from its layers' names, settings and weights, and from nothing else."""
    import keras

    if not all(np.isfinite(array).all() for *_, weights in layers for array in weights):
        raise NotFinite("The model's weights hold NaN or infinity.")
    model, shape = keras.Sequential([keras.Input((28, 28))]), (None, 28, 28)
    for kind, config, weights in (layer for layer in layers if layer[0] not in IDLE_AFTER_TRAINING):
        settings = {key: config[key] for key in LAYERS.get(kind, "").split()}
        # Keras would import whatever a dict among the settings names.
        if kind not in LAYERS or "{" in json.dumps(list(settings.values())):
            raise Unjudged(f"The grader cannot rebuild this model's {kind} layer.")
        layer, inputs = getattr(keras.layers, kind)(**settings), shape[-1]
        shape = layer.compute_output_shape(shape)
        # The weights that came with it bound what building the layer will take.
        kernel = (*settings.get("kernel_size", ()), inputs, shape[-1])
        is_unfit = kind in ("Dense", "Conv2D") and weights[0].shape != kernel
        if is_unfit or math.prod(shape[1:]) > MAX_WIDTH or len(model.layers) >= MAX_LAYERS:
            raise Unjudged("The model is too large for the grader, or not a chain of layers.")
        model.add(layer)
        layer.set_weights(weights)
    if np.median(np.abs(model(probe[:20]) - outputs.astype(np.float32)).max(axis=1)) > 0.01:
        raise Unjudged("The model computes something other than its layers, one after another.")
    return model


class Namespace(dict[str, Any]):
    """The master's names, and behind them the student's, fetched when a test uses them."""

    def __init__(self, own: dict[str, Any], process: Process, seconds: float) -> None:
        super().__init__(own)
        self.process, self.seconds, self.has_model = process, seconds, False

    def __missing__(self, name: str) -> Any:
        if hasattr(builtins, name):
            raise KeyError(name)
        kind, value = ask(self.process, self.seconds, "look up", name)
        if kind == "keras":
            self.has_model, value = True, rebuild(*value)
        self[name] = Function(self.process, self.seconds, name) if kind == "function" else value
        return self[name]
