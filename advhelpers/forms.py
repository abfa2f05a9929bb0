"""A form for a reader's own photo: free inputs, a button and a progress bar."""

import base64
import itertools
import json
import re
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from html import escape
from pathlib import Path
from typing import Any

import ipywidgets
from IPython.display import display

from advhelpers import images, plots
from advhelpers._files.sources import MAX_BYTES, Source
from advhelpers._guards.progress import recording
from advhelpers.widgets._live import FIELD_LAYOUT, Panel, resource


class Photo(Panel):
    """An upload button, a box for a path or URL, and a preview. `.source` is the choice.

    The folder `uploads` keeps uploaded files, of up to 100 MB each, and remembers the choice, so
    that it outlasts a restart. Emptying the box goes back to `default`.
    """

    def __init__(self, default: Source) -> None:
        self.default, self._folder = default, Path("uploads")
        self._memory = self._folder / f".choice-{zlib.crc32(repr(default).encode()):08x}"
        self.address = ipywidgets.Text(
            description="Path or URL", continuous_update=False, layout=FIELD_LAYOUT
        )
        if self._memory.is_file() and not recording():
            self.address.value = self._memory.read_text("utf-8")
        self.inbox = ipywidgets.Text(layout={"display": "none"}).add_class("adv-inbox")
        upload = ipywidgets.HTML(
            '<label>Upload a photo <input type="file" accept="image/*,.heic,.heif,.avif" '
            f'onchange="({escape(resource("upload.js"))})(this)"></label>'
        )
        super().__init__(self._preview, {}, upload, self.address, self.inbox)
        self.address.observe(self._chosen, "value")
        self.inbox.observe(self._receive, "value")
        self.refresh()

    @property
    def source(self) -> Source:
        typed = self.address.value.strip().strip('"')  # Windows quotes a copied path
        if Path(typed).parent == self._folder and not Path(typed).exists():
            raise ValueError(
                f"{Path(typed).name} has not arrived. An upload must be under {MAX_BYTES / 1e6:g} "
                "MB, and must finish. Choose a photo again, or empty the box for the example."
            )
        return typed or self.default

    def build(self) -> tuple[ipywidgets.Widget, Callable[[], Source]]:
        return self.widget, lambda: self.source

    def _preview(self) -> plots.View:
        name = "The example" if self.source is self.default else Path(str(self.source)).name
        return plots.gallery({name: images.load_image(self.source, 149)}, alt="Chosen photo")

    def _chosen(self, _change: object) -> None:
        with suppress(OSError):  # a path or URL works in a read-only folder too
            self._folder.mkdir(exist_ok=True)
            self._memory.write_text(self.address.value, "utf-8")
        self.refresh()

    def _receive(self, change: Any) -> None:
        if change.new.startswith("{"):  # and not our own reply
            try:
                self.inbox.value = "more" if self._store(**json.loads(change.new)) else "done"
            except OSError as error:
                self.inbox.value = "done"
                self.say(escape(f"The upload cannot be saved in {self._folder}: {error.strerror}."))

    def _store(self, name: str, size: int, start: int, data: str) -> bool:
        """Add a piece to the file, and return whether more is wanted."""
        if start == 0:  # from now on, no earlier photo can be taken for this one
            name = re.sub(r'[\\/:*?"<>|]', "", name)[-60:].strip(". ") or "photo"
            paths = (self._folder / (f"{n}-{name}" if n else name) for n in itertools.count())
            self._upload = next(path for path in paths if not path.exists())
            self.address.value = str(self._upload)
        piece, draft = base64.b64decode(data), self._folder / ".arriving"
        if size > MAX_BYTES or (size and not piece):
            self.refresh()
            return False
        with draft.open("ab" if start else "wb") as file:
            file.write(piece)
        if is_partial := start + len(piece) < size:
            self.output.value = f"Receiving… {start / size:.0%}"
        else:
            draft.replace(self._upload)
            self.refresh()
        return is_partial

    def _ipython_display_(self) -> None:
        if recording():
            display(plots.note("In a running notebook, you choose a photo here."))
        else:
            super()._ipython_display_()


@dataclass(frozen=True)
class Search:
    """A search box, and a drop-down of the names that `find` returns for its text."""

    label: str
    find: Callable[[str], Sequence[str]]
    start: str

    def build(self) -> tuple[ipywidgets.Widget, Callable[[], str]]:
        box = ipywidgets.Text(self.start, description="Search", layout=FIELD_LAYOUT)
        matches = ipywidgets.Dropdown(description=self.label, layout=FIELD_LAYOUT)

        def refresh(_change: object) -> None:
            matches.options = self.find(box.value)
            matches.index = 0 if matches.options else None

        def read() -> str:
            if matches.value is None:
                raise ValueError(f"Nothing matches {box.value!r}. Try another word.")
            return matches.value

        box.observe(refresh, "value")
        refresh(None)
        return ipywidgets.VBox([box, matches]), read


class Form(Panel):
    """Calls `run(progress=..., **values)` when the button is pressed, and shows its view.

    `progress(n)` restarts the progress bar and returns a function to call after each of n steps.
    The recorded book shows the result for the fields' starting values.
    """

    def __init__(self, run: Callable[..., plots.View], button: str, /, **fields: Any) -> None:
        self.button = ipywidgets.Button(description=button, button_style="primary")
        self.button.on_click(self._submit)
        self.bar = ipywidgets.IntProgress()
        action = ipywidgets.HBox([self.button, self.bar])
        super().__init__(partial(run, progress=self._progress), fields, action)

    def _progress(self, steps: int) -> Callable[..., None]:
        self.bar.value, self.bar.max = 0, steps
        return lambda *_: setattr(self.bar, "value", self.bar.value + 1)

    def _submit(self, _button: object) -> None:
        self.button.disabled, self.bar.value, self.output.value = True, 0, ""
        self.refresh()
        self.button.disabled = False

    def _ipython_display_(self) -> None:
        if recording():
            remark = "In a running notebook this is a form. Here is its result for the example."
            display(plots.note(remark) + self.view())
        else:
            super()._ipython_display_()
