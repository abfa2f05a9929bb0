"""Make a deck for each lecture in book/lectures.yml, from the chapters' own cells.

Each formula, table, list, listing, figure and control gets a slide under its section's heading.
The prose around it becomes that slide's notes.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from html import escape
from pathlib import Path

from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin
from nbformat import NotebookNode
from pygments import formatters, highlight, lexers

from tools.book.export_playground import framed
from tools.book.metadata import FOLDED_TAGS
from tools.book.pairs import Pair
from tools.project import BOOK, BookError, read_source, read_yaml, with_site_links

FOR_HOME = ("Exercises", "Papers")
CODE_STYLE = formatters.HtmlFormatter(style="friendly", nobackground=True)
PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title><link rel="icon" href="../_static/logo.svg"><style>{style}</style>
<script defer src="../mathjax/tex-chtml.js"></script>
<main>{slides}</main><script>{script}</script></html>
"""
KEYS = '<p class="keys">Arrow keys or a clicker turn the slides. N shows the notes.</p>'


def _formula(tex: str, options: dict[str, bool]) -> str:
    return (r"\[{}\]" if options["display_mode"] else r"\({}\)").format(escape(tex))


MARKDOWN = MarkdownIt().enable("table").use(dollarmath_plugin, renderer=_formula)


@dataclass
class Slide:
    heading: str
    body: str
    notes: list[str] = field(default_factory=list)

    def html(self) -> str:
        notes = f"<details><summary>Notes</summary>{''.join(self.notes)}</details>"
        return f"<section>{self.heading}{self.body}{notes * bool(self.notes)}</section>"


def _html(markdown: str) -> str:
    """Links to other pages lead to the site that holds the deck."""
    html = MARKDOWN.render(with_site_links(markdown))
    return re.sub(r'href="(?!http)([^"]+)\.(ipynb|md)"', r'href="../notebooks/\1.html"', html)


def _output(output: NotebookNode, alt: str) -> str:
    data = output.get("data", {})
    if "text/html" in data:
        return f'<div class="shown">{data["text/html"]}</div>'
    if "image/png" in data:
        return f'<img alt="{escape(alt)}" src="data:image/png;base64,{data["image/png"].strip()}">'
    return f'<pre tabindex="0">{escape(output.get("text") or data["text/plain"])}</pre>'


def _blocks(notebook: NotebookNode) -> Iterator[tuple[str, str]]:
    """Yield each piece as a "heading" in Markdown, or as "prose" or something "shown" in HTML."""
    for cell in notebook.cells:
        tags = set(cell.metadata.get("tags", []))
        if tags & {"setup", "remove-cell"} or "skip" in str(cell.metadata.get("slideshow")):
            continue
        if cell.cell_type == "markdown":
            for block in filter(None, re.split(r"\n\s*\n", cell.source)):
                if block.startswith("#"):
                    yield "heading", block
                elif not block.startswith("*Reading:"):
                    is_shown = re.match(r"\$\$|\||- |1\. ", block)
                    yield ("shown" if is_shown else "prose"), _html(block)
            continue
        # A listing defines an algorithm. Code that only runs or draws one is left to the notebook.
        is_listing = "quote" in cell.metadata or not cell.outputs
        if is_listing and not tags & FOLDED_TAGS and re.search(r"(?m)^(def|class) ", cell.source):
            lines = len(cell.source.splitlines())
            code = highlight(cell.source, lexers.PythonLexer(), CODE_STYLE)
            yield "shown", code.replace("<pre>", f'<pre tabindex="0" style="--lines:{lines}">')
        if any({"text/html", "image/png"} & set(o.get("data", {})) for o in cell.outputs):
            yield "shown", "".join(_output(o, cell.metadata.get("alt", "")) for o in cell.outputs)


def _sections(chapter: str) -> dict[str, list[tuple[str, str]]]:
    sections: dict[str, list[tuple[str, str]]] = {}
    for kind, content in _blocks(Pair(chapter).read_notebook()):
        if kind == "heading":
            sections[title := content.lstrip("# ")] = []
        else:
            sections[title].append((kind, content))
    return sections


def _lead_in(paragraph: str) -> str:
    """Return the part of a paragraph that belongs on the slide of what follows it."""
    if "Predict first" in paragraph:
        return f"<p>{paragraph[paragraph.index('Predict first') :]}"
    is_open = not re.search(r"[.?](</\w+>)*</p>", paragraph)  # it runs on into a formula or a list
    return paragraph * is_open


def _slides(title: str, blocks: list[tuple[str, str]], is_first: bool) -> list[Slide]:
    heading, slides, waiting = _html(f"## {title}"), list[Slide](), list[str]()
    if is_first:  # the chapter's question and its goals
        goals = next((n for n, (_, html) in enumerate(blocks) if html.startswith("<ul>")), 0)
        slides.append(Slide(_html(f"# {title}"), "".join(html for _, html in blocks[: goals + 1])))
        blocks = blocks[goals + 1 :]
    for kind, html in blocks:
        if kind == "prose":
            waiting.append(html)
            continue
        lead_in = _lead_in("".join(waiting[-1:]))
        if slides and not (is_first and len(slides) == 1):
            slides[-1].notes += waiting[:-1]
            waiting = waiting[-1:]
        if html.startswith("<table>"):
            html = f'<div class="wide" tabindex="0">{html}</div>'
        slides.append(Slide(heading, lead_in + html, waiting))
        waiting = []
    if slides:
        slides[-1].notes += waiting
    return slides or [Slide(heading, "".join(waiting))] * bool(waiting)


def _chapter(entry: str | dict[str, list[str]]) -> Iterator[Slide]:
    if entry == "playground":
        yield Slide("<h2>Playground</h2>", framed())
        return
    ((chapter, wanted),) = entry.items() if isinstance(entry, dict) else [(entry, [])]
    sections = _sections(chapter) if Pair(chapter).notebook_path.exists() else {}
    if not sections or set(wanted) - set(sections):
        raise BookError(f"book/lectures.yml names {entry}, which the book does not have.")
    for number, (title, blocks) in enumerate(sections.items()):
        if title in wanted or not (wanted or title in FOR_HOME):
            yield from _slides(title, blocks, number == 0)


def write_slides(folder: Path) -> None:
    style, script = (read_source(BOOK / "slides" / f"slides.{kind}") for kind in ("css", "js"))
    style += CODE_STYLE.get_style_defs(".highlight")
    folder.mkdir(parents=True)
    for name, entries in read_yaml(BOOK / "lectures.yml").items():
        slides = [slide for entry in entries for slide in _chapter(entry)]
        slides[0].body += KEYS
        html = "\n".join(slide.html() for slide in slides)
        title = escape(name.replace("-", " ").capitalize())
        page = PAGE.format(title=title, style=style, slides=html, script=script)
        (folder / f"{name}.html").write_text(page, "utf-8")
