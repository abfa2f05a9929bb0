"""Write the playground's script, with the shipped Fashion-MNIST models and sample images."""

import base64
import json
import shutil
from html import escape
from pathlib import Path

import numpy as np
from torch import nn

from advhelpers import data, models
from tools.project import BOOK, read_source


def encode(array: np.ndarray) -> str:
    return base64.b64encode(np.ascontiguousarray(array).tobytes()).decode()


def layers(model: nn.Sequential) -> list[dict[str, object]]:
    """Describe every layer as a convolution, with weights ordered row, column, input, output."""
    described: list[dict[str, object]] = []
    side, channels = 28, 1
    for layer in model:
        if isinstance(layer, nn.Conv2d):
            kernel, stride, padding = layer.kernel_size[0], layer.stride[0], int(layer.padding[0])
        elif isinstance(layer, nn.Linear):
            kernel, stride, padding = side, 1, 0
        else:
            continue
        outputs = len(layer.weight)
        weights = (
            layer.weight.detach().reshape(outputs, channels, kernel, kernel).permute(2, 3, 1, 0)
        )
        out_side = (side + 2 * padding - kernel) // stride + 1
        assert layer.bias is not None
        described.append(
            {"side": side, "outSide": out_side, "inputs": channels, "outputs": outputs}
            | {"kernel": kernel, "stride": stride, "padding": padding}
            # The checkpoints are stored in half precision, so this loses nothing.
            | {"weights": encode(weights.half().numpy()), "bias": layer.bias.tolist()}
        )
        side, channels = out_side, outputs
    return described


def script() -> str:
    images, labels = data.fashion_mnist("test")
    firsts = [images[labels == label][0] for label in range(10)]
    content = {
        "classes": data.FASHION_CLASSES,
        "samples": [encode((image * 255).round().astype(np.uint8)) for image in firsts],
        "models": {
            name: layers(models.fashion_classifier(name)) for name in ("standard", "robust")
        },
    }
    # The weights go inside the script, because a page opened from disk may not fetch files.
    code = (read_source(BOOK / "playground" / name) for name in ("network.js", "page.js"))
    return "\n".join([f"const playgroundData = {json.dumps(content)};", *code])


def export_playground(folder: Path) -> None:
    folder.mkdir(parents=True)
    (folder / "playground.js").write_text(script(), "utf-8")
    shutil.copy(BOOK / "playground" / "playground.css", folder)


def framed() -> str:
    """Return the whole playground as one element, for notebooks/playground.ipynb."""
    page = read_source(BOOK / "playground.md")
    form = page[page.index('<div class="playground">') : page.index("<script")]
    style = "body { font-family: sans-serif; background: white }"
    style += read_source(BOOK / "playground" / "playground.css")
    document = f"<!doctype html><style>{style}</style>{form}<script>{script()}</script>"
    frame = 'title="Playground" style="width:100%;max-width:760px;height:860px;border:0"'
    return f'<div><iframe {frame} srcdoc="{escape(document)}"></iframe></div>'
