"""A control that needs no kernel: every frame, computed in advance, in one piece of HTML."""

import json
from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np

from advhelpers.plots._view import MID_GREY, Picture, View, data_uri
from advhelpers.widgets._live import ASLEEP, resource


class _Store:
    """Keeps each distinct array once, and a picture as a change to its original if it can."""

    def __init__(self) -> None:
        self.uris: list[str] = []
        self._numbers: dict[tuple[tuple[int, ...], bytes], int] = {}

    def _number(self, pixels: np.ndarray) -> int:
        key = pixels.shape, pixels.tobytes()
        if key not in self._numbers:
            self._numbers[key] = len(self.uris)
            self.uris.append(data_uri(pixels))
        return self._numbers[key]

    def recipe(self, picture: Picture) -> str:
        """Return the attribute from which control.js rebuilds exactly these pixels."""
        original, attacked, gain = picture.original, picture.attacked, picture.gain
        if original is not None and attacked is not None:
            magnified = (MID_GREY + gain * (attacked.astype(int) - original)).clip(0, 255)
            if np.array_equal(magnified if gain else attacked, picture.pixels):
                change = attacked - original  # wraps around, as bytes do
                return f'data-recipe="{self._number(original)},{self._number(change)},{gain}"'
        return f'data-recipe="{self._number(picture.pixels)}"'


def _field(choice: Any) -> str:
    label, names, start = escape(choice.label), list(choice.options), choice.start
    if choice.is_slider:
        element = (
            f'<input type="range" min="0" max="{len(names) - 1}" value="{start}" disabled '
            f'aria-label="{label}" autocomplete="off">'
            f'<span class="adv-value"> {escape(names[start])}</span>'
        )
    else:
        options = "".join(
            f"<option{' selected' * (number == start)}>{escape(name)}</option>"
            for number, name in enumerate(names)
        )
        element = f'<select disabled aria-label="{label}" autocomplete="off">{options}</select>'
    return f'<label class="adv-field"><span>{label} </span>{element}</label> '


def record(choices: Sequence[Any], frames: Sequence[View], first: View) -> str:
    """Return the control. `frames` run through all settings, the last field changing fastest."""
    store, names = _Store(), [list(choice.options) for choice in choices]
    markup = [frame.render(store.recipe) for frame in frames]
    data = json.dumps({"names": names, "frames": markup, "images": store.uris}, ensure_ascii=False)
    data = data.replace("</", "<\\/").replace("<!--", "\\u003c!--")
    style, script = resource("control.css"), resource("control.js")
    return (
        f'<div class="adv-control"><style>{style}</style>{"".join(map(_field, choices))}'
        f'<div class="adv-frame" aria-live="polite">{first._repr_html_()}</div>'
        f'<p class="adv-idle">{ASLEEP}</p>'
        f'<script type="application/json">{data}</script><script>{script}</script></div>'
    )
