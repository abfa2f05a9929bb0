"""Sphinx extension: puts the ways to run a notebook under its title."""

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.config import Config

from tools.project import SITE, colab_link, with_site_links


def add_run_links(app: Sphinx, doctree: nodes.document, page: str) -> None:
    if not page.startswith("notebooks/"):
        return
    top = "../" * page.count("/")
    (wheel,) = (SITE / "downloads").glob("*.whl")
    links = [
        f'<a href="{top}_sources/{page}.ipynb" download>Notebook</a>',
        f'<a href="{top}downloads/{wheel.name}" download>Helpers wheel</a>',
    ]
    if colab := colab_link(f"{page}.ipynb"):
        links.insert(0, f'<a href="{colab}">Open in Colab</a>')
    bar = nodes.raw("", f'<p class="run-links">Run it: {" ".join(links)}</p>', format="html")
    section = next(doctree.findall(nodes.section))
    if page == "notebooks/index":  # its first screen belongs to the control
        section.append(bar)
    else:
        section.insert(1, bar)


def link_to_the_playground(_app: Sphinx, _page: str, source: list[str]) -> None:
    source[0] = with_site_links(source[0])


def set_launch_buttons(_app: Sphinx, config: Config) -> None:
    on_github = bool(colab_link(""))
    config.html_theme_options.update(
        launch_buttons={"colab_url": "https://colab.research.google.com"} if on_github else {},
        use_repository_button=on_github,
        use_fullscreen_button=False,
        logo={"text": config.html_title, "alt_text": ""},
    )


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("config-inited", set_launch_buttons)
    app.connect("source-read", link_to_the_playground)
    app.connect("doctree-resolved", add_run_links)
    return {"parallel_read_safe": True}
