"""Live fields and their result, with a copy of the result that outlives the kernel."""

import secrets
from collections.abc import Callable, Mapping
from html import escape
from pathlib import Path
from typing import Any

import ipywidgets
from IPython.display import DisplayHandle, display

from advhelpers.plots._view import RED, View, data_uri

FIELD_LAYOUT = {"width": "100%", "max_width": "460px"}
ASLEEP = "Run the notebook to wake this control."


def resource(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


class _Box(ipywidgets.VBox):
    def __repr__(self) -> str:
        return ""  # which a viewer without widgets would print


class Panel:
    """Live `.fields` by name, and an `.output` that shows what `show` makes of their values."""

    def __init__(self, show: Callable[..., View], fields: Mapping[str, Any], *extras: Any) -> None:
        self._show, self._built = show, {name: field.build() for name, field in fields.items()}
        self.fields = {name: widget for name, (widget, _) in self._built.items()}
        self.status, self.output = ipywidgets.HTML(), ipywidgets.HTML(layout={"width": "100%"})
        self._name = secrets.token_hex(8)
        self._copy: DisplayHandle | None = None
        self._style = f"<style>{resource('live.css').replace('NAME', self._name)}</style>"
        parts = [*self.fields.values(), *extras, self.status, self.output]
        self.widget = _Box(parts).add_class("adv-live").add_class(f"live-{self._name}")
        self.say("")

    def view(self, **settings: Any) -> View:
        view = self._show(**{name: read() for name, (_, read) in self._built.items()} | settings)
        if not isinstance(view, View):
            raise ValueError(f"show must return a view from plots, not {type(view).__name__}.")
        return view

    def say(self, status: str) -> None:
        self.status.value = f'{self._style}<div class="adv-status" role="status">{status}</div>'

    def refresh(self, _change: object = None, view: View | None = None) -> None:
        self.say("Working…")
        try:
            view = view or self.view()
            self.output.value = view.render(lambda p: f'src="{data_uri(p.pixels, quick=True)}"')
        except (Exception, KeyboardInterrupt) as error:  # ipywidgets would only log these
            self.output.value = (
                f'<div role="alert" style="border-left:4px solid {RED};padding:8px;line-height:1.4'
                f'"><b>{type(error).__name__}</b>: {escape(str(error) or "Stopped.")}</div>'
            )
        self.say("")
        if self._copy:
            self._copy.update(self._saved(), raw=True)

    def _saved(self) -> dict[str, str]:
        """A saved notebook loses its widgets, and keeps this. live.css shows one or the other."""
        choices = (field for field in self.fields.values() if hasattr(field, "options"))
        line = "".join(f"{field.description}: {field.value}. " for field in choices) + ASLEEP
        html = f'<div class="adv-saved saved-{self._name}">{self.output.value}<p>{escape(line)}</p>'
        return {"text/html": f"{self._style}{html}</div>", "text/plain": line}

    def _ipython_display_(self) -> None:
        display(self.widget)
        self._copy = DisplayHandle(self._name)
        self._copy.display(self._saved(), raw=True)
