"""Controls: one function gives live ipywidgets in a notebook and a recorded copy on the site.

Where the environment variable ADVHELPERS_RECORD is set, as it is when the book is made or
tested, a control computes all its frames and shows as HTML that needs no kernel.
"""

import asyncio
import itertools
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import ipywidgets
from IPython.display import display

from advhelpers._guards.arguments import check_choice, checker, real, rule
from advhelpers._guards.progress import progress as progress
from advhelpers._guards.progress import recording
from advhelpers.plots._view import View
from advhelpers.widgets import _recording
from advhelpers.widgets._live import FIELD_LAYOUT, Panel


@dataclass(frozen=True)
class Choice:
    """A setting with a few named values. Made by `slider` or `dropdown`."""

    label: str
    options: Mapping[str, Any]
    start: int
    is_slider: bool = True

    def build(self) -> tuple[ipywidgets.Widget, Callable[[], Any]]:
        """Return a live widget, and a function that reads its value."""
        shared = {"options": list(self.options), "description": self.label, "layout": FIELD_LAYOUT}
        if self.is_slider:
            widget = ipywidgets.SelectionSlider(continuous_update=False, **shared)
        else:
            widget = ipywidgets.Dropdown(**shared)
        widget.index = self.start
        return widget, lambda: self.options[widget.value]


def _named(values: Any) -> dict[str, Any]:
    pairs = values.items() if isinstance(values, Mapping) else ((v, v) for v in values)
    return {str(name): value for name, value in pairs}


@checker(values=rule("one or more values, or {name: value}", len, _named))
def slider(label: str, values: Any, start: Any = None) -> Choice:
    """A slider over a list of values, or over {name: value}. `start` names the first position."""
    if start is not None:
        check_choice("start", str(start), values)
    return Choice(label, values, 0 if start is None else list(values).index(str(start)))


def dropdown(label: str, values: Iterable[Any], start: Any = None) -> Choice:
    """A drop-down, with the same arguments as `slider`."""
    return replace(slider(label, values, start), is_slider=False)


@checker(levels=rule("numbers, 0 to 255", lambda levels: all(0 <= real(n) < 256 for n in levels)))
def grey_levels(*levels: int) -> dict[str, float]:
    """Return slider values such as {"4/255": 4 / 255}."""
    return {f"{level}/255" if level else "0": level / 255 for level in levels}


class Control(Panel):
    def __init__(self, show: Callable[..., View], choices: Mapping[str, Choice]) -> None:
        super().__init__(show, choices)
        started = time.monotonic()
        self.choices, self._first = choices, self.view()
        self._pause = min(0.3, (time.monotonic() - started) / 2)
        self._next: asyncio.Handle | None = None
        self.refresh(view=self._first)
        for widget in self.fields.values():
            widget.observe(self._moved, "value")

    def _moved(self, _change: object) -> None:
        """Wait a moment for further moves, so that only the latest is computed."""
        if self._next:
            self._next.cancel()
        # Colab's page may miss an update that answers no message of its own.
        if "google.colab" not in sys.modules:
            with suppress(RuntimeError):  # outside a kernel there is no event loop
                self._next = asyncio.get_running_loop().call_later(self._pause, self.refresh)
                return self.say("Working…")
        self.refresh()

    def __repr__(self) -> str:
        settings = (f"{c.label} ({', '.join(c.options)})" for c in self.choices.values())
        return f"Control: {'; '.join(settings)}"

    def recorded_html(self) -> str:
        """Compute every combination of settings, and return a control that needs no kernel."""
        choices = self.choices.values()
        frames = [
            self.view(**dict(zip(self.choices, values, strict=True)))
            for values in itertools.product(*(choice.options.values() for choice in choices))
        ]
        return _recording.record(list(choices), frames, self._first)

    def _ipython_display_(self) -> None:
        if recording():
            display({"text/html": self.recorded_html(), "text/plain": repr(self)}, raw=True)
        else:
            super()._ipython_display_()


@checker(choices=rule("sliders or drop-downs", lambda c: {*map(type, c.values())} <= {Choice}))
def control(show: Callable[..., View], /, **choices: Choice) -> Control:
    """Show `show(**settings)`, a view from `plots`, with a slider or drop-down per setting."""
    return Control(show, choices)
