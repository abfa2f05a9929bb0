"""The built site in Chromium. `make test` builds it first."""

import base64
import contextlib
import io
import itertools
import re
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
import torch
from axe_playwright_python.sync_playwright import Axe
from bs4 import BeautifulSoup
from PIL import Image
from playwright.sync_api import expect

from advhelpers import attacks, images, models, plots, widgets
from tools.project import BOOK, ROOT, SITE, read_yaml, repository

PAGES = [
    line.split(": ")[1] + ".html"
    for line in (ROOT / "_toc.yml").read_text().splitlines()
    if "file: " in line or line.startswith("root: ")
]
PHONE, DESKTOP = 390, 1400


@pytest.fixture(scope="module")
def visit(browser, serve):
    address = serve(SITE)

    @contextlib.contextmanager
    def open_page(path, width=DESKTOP, **options):
        faults = []
        size = {"width": width, "height": 844}
        with browser.new_context(viewport=size, has_touch=width == PHONE, **options) as context:
            page = context.new_page()
            page.on("pageerror", lambda error: faults.append(error))
            page.on("response", lambda reply: reply.status < 400 or faults.append(reply.url))
            page.route(
                lambda url: not url.startswith(address),
                lambda route: (faults.append(route.request.url), route.abort()),
            )
            page.goto(f"{address}/{path}")
            yield page
        assert not faults

    return open_page


def drive(control):
    """Move each field by keyboard to its next value, and see the picture change."""
    for field in control.locator(".adv-field input, .adv-field select").all():
        frame = control.get_attribute("data-frame")
        before = control.locator(".adv-frame").inner_html()
        at_start = field.evaluate("field => (field.selectedIndex ?? field.valueAsNumber) == 0")
        field.press("ArrowDown" if at_start == (field.get_attribute("type") is None) else "ArrowUp")
        expect(control).not_to_have_attribute("data-frame", frame)
        assert control.locator(".adv-frame").inner_html() != before


@pytest.mark.parametrize(("width", "scheme"), [(PHONE, "light"), (DESKTOP, "dark")])
@pytest.mark.parametrize("path", PAGES)
def test_page(visit, path, width, scheme):
    with visit(path, width, color_scheme=scheme) as page:
        expect(page.locator("html")).to_have_attribute("data-theme", scheme)
        expect(page.locator(".math mjx-container")).to_have_count(page.locator(".math").count())
        assert page.locator("mjx-merror").count() == 0
        for control in page.locator(".adv-control").all():
            expect(control).to_have_attribute("data-frame", re.compile(r"\d"))
            drive(control)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.eval_on_selector_all(
            "article img",
            "all => all.every(i => i.naturalWidth && getComputedStyle(i).filter == 'none')",
        )
        # Preloading makes axe itself request style sheets at wrong addresses.
        report = Axe().run(page, "article.bd-article", {"preload": False})
        violations = report.response["violations"]
        serious = [v for v in violations if v["impact"] in ("serious", "critical")]
        assert not [(v["id"], v["nodes"][0]["html"][:200]) for v in serious]


@pytest.mark.parametrize("path", PAGES)
def test_links_and_weight(path):
    file = SITE / path
    soup = BeautifulSoup(file.read_text("utf-8"), "html.parser")
    for link in soup.select("a[href]"):
        url = urlsplit(link["href"])
        assert repository()[0] or "colab" not in url.netloc
        if not url.scheme and url.path:
            target = file.parent / unquote(url.path)
            assert target.is_file(), link["href"]
            assert not url.fragment or f'id="{url.fragment}"' in target.read_text("utf-8")
    own = [tag["src"] for tag in soup.select("article [src]") if not tag["src"].startswith("data:")]
    assert sum(p.stat().st_size for p in [file, *(file.parent / src for src in own)]) < 2_500_000
    if path.startswith("notebooks/") and "homework" not in path:
        assert soup.select(".adv-control")


def test_the_first_screen_of_a_phone_has_a_control_that_takes_a_touch(visit):
    with visit("notebooks/index.html", PHONE) as page:
        expect(page.locator(".adv-control")).to_be_in_viewport(ratio=1)
        page.locator(".adv-field input").tap(position={"x": 2, "y": 20})
        expect(page.locator(".adv-frame")).to_contain_text("No change")


def test_menu_and_search(visit):
    with visit("notebooks/index.html", PHONE) as page:
        page.locator(".primary-toggle:visible").first.tap()
        page.locator(".bd-sidebar-primary").get_by_text("Playground").tap()
        expect(page.locator("article h1")).to_contain_text("Playground")
        page.locator(".search-button__button:visible").last.tap()
        page.keyboard.type("ostrich\n")
        expect(page.locator("#search-results")).to_contain_text("Step, project, repeat")


def test_recorded_frames_are_pixel_exact(browser, cat):
    noise = torch.randn(cat.shape, generator=torch.Generator().manual_seed(0))

    def show(eps, sign):
        return plots.attacked(cat, attacks.sign_step(cat, sign * noise, eps))

    budgets, signs = [4 / 255, 0.0123, 0.6], [1, -1]
    control = widgets.control(
        show, eps=widgets.slider("ε", budgets), sign=widgets.dropdown("s", signs)
    )
    page = browser.new_page()
    page.set_content(control.recorded_html())
    for number, (eps, sign) in enumerate(itertools.product(budgets, signs)):
        page.fill("input", str(budgets.index(eps)))
        page.select_option("select", str(sign))
        expect(page.locator(".adv-control")).to_have_attribute("data-frame", str(number))
        expected = [part.pixels for part in show(eps, sign).parts if not isinstance(part, str)]
        for image, pixels in zip(page.locator("img").all(), expected, strict=True):
            content = base64.b64decode(image.get_attribute("src").split(",")[1])
            assert np.array_equal(images.open_image(content), pixels)


@pytest.mark.parametrize("name", ["standard", "robust"])
def test_the_playground_computes_what_pytorch_does(visit, fashion_test, name):
    x, y = attacks.random_offset(fashion_test[0][:6], 0.1), fashion_test[1][:6]
    x = (fashion_test[0][:6] + x).clamp(0, 1)
    with visit("book/playground.html") as page:
        logits, gradients = page.evaluate(
            """([name, images, labels]) => {
                const runs = images.map((x) => networks[name].forward(Float32Array.from(x)));
                return [runs.map((values) => [...values.at(-1)]),
                        runs.map((values, i) => [...networks[name].gradient(values, labels[i])])];
            }""",
            [name, x.flatten(1).tolist(), y.tolist()],
        )
    expected = attacks.logits_and_gradient(models.fashion_classifier(name), x, y)
    torch.testing.assert_close(torch.tensor(logits), expected[0], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(
        torch.tensor(gradients).view_as(x), expected[1], atol=1e-4, rtol=1e-3
    )


@pytest.mark.parametrize("width", [PHONE, DESKTOP])
def test_playing(visit, fashion_test, width):
    with visit("book/playground.html", width) as page:
        standard, robust = (page.locator(f"#play-{name}") for name in ("standard", "robust"))

        def pad():
            return page.locator("#play-pad").evaluate("canvas => canvas.toDataURL()")

        page.get_by_role("button", name="trouser").click()
        expect(standard).to_contain_text("Fooled")
        expect(robust).to_contain_text("Holds")
        page.fill("#play-step", "0")
        expect(standard).to_contain_text("Before the attack")
        page.click("#play-replay")
        expect(standard).to_contain_text("Fooled")
        page.select_option("#play-target", "bag")
        expect(standard).to_contain_text("Target reached")
        page.select_option("#play-method", "noise")
        expect(standard).to_contain_text("Holds")

        page.click("#play-clear")
        blank = pad()
        page.locator("#play-pad").drag_to(
            page.locator("#play-pad"), target_position={"x": 9, "y": 9}
        )
        assert pad() != blank

        x, y = fashion_test
        on_white = io.BytesIO()
        images.to_pil(1 - x[y == 8][0]).resize((280, 280), Image.NEAREST).save(on_white, "PNG")
        for content, shown in ((on_white.getvalue(), "bag"), (b"text", "Cannot open <b>.png")):
            file = {"name": "<b>.png", "mimeType": "image/png", "buffer": content}
            page.set_input_files("#play-upload", file)
            expect(
                page.locator("#play-robust .play-true, #play-message").filter(has_text=shown)
            ).to_be_visible()


@pytest.mark.parametrize("deck", read_yaml(BOOK / "lectures.yml"))
def test_a_deck_of_slides(visit, deck):
    assert f"../slides/{deck}.html" in (SITE / "book/instructors.html").read_text("utf-8")
    with visit(f"slides/{deck}.html", PHONE) as page:
        expect(page.locator(".math mjx-container")).to_have_count(page.locator(".math").count())
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE
        page.set_viewport_size({"width": 1280, "height": 720})
        page.keyboard.press("PageDown")
        expect(page.locator("section").nth(1)).to_be_in_viewport(ratio=0.9)
        assert page.locator(".adv-control").count()
        for control in page.locator(".adv-control").all():
            expect(control).to_have_attribute("data-frame", re.compile(r"\d"))
            drive(control)
        assert "Exercises" not in page.locator("h2").all_inner_texts()
