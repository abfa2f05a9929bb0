"""The real chapters in a real JupyterLab: edited, run, saved and reopened, as learners do."""

import re
import shutil

import nbconvert
import numpy as np
import pytest
from lab import PATIENCE, Learner, jupyter_lab, shows
from PIL import Image
from playwright.sync_api import expect

from advhelpers import images
from tools.project import NOTEBOOKS, ROOT

CONTROL = "widgets.control("


@pytest.fixture
def learner(browser, tmp_path):
    shutil.copytree(NOTEBOOKS, tmp_path / "notebooks", ignore=shutil.ignore_patterns("uploads"))
    for folder in ("book", "tools"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    with jupyter_lab(tmp_path) as address:
        learner = Learner(browser, address)
        yield learner
        learner.page.close()


def test_edit_an_attack_run_all_save_and_reopen(learner, tmp_path):
    learner.open("notebooks/02-fgsm.ipynb")
    learner.edit("-gradient if targeted else gradient", "0 * gradient")
    learner.command("notebook:run-all-cells")
    assert "“The fig has become a tray”, which does not hold" in learner.printed()
    control = learner.go_to(CONTROL)
    shows(control, "No change")
    expect(control.locator("img:visible")).to_have_count(2)

    # Running the one cell is enough for the control to follow.
    learner.edit("0 * gradient", "gradient")
    learner.run("def fgsm")
    learner.go_to(CONTROL).get_by_role("slider").press("ArrowRight")
    shows(control, "Change ×31")
    assert "wake" not in control.inner_text()

    learner.command("docmanager:save")
    learner.kernel("restartKernel()")
    for is_reopened in (False, True):
        if is_reopened:
            learner.open("notebooks/02-fgsm.ipynb")
        shows(learner.go_to(CONTROL), "ε: 4/255. Run the notebook to wake this control.")
        expect(control.locator("img:visible")).to_have_count(2)
        assert "Change ×31" in control.inner_text()
    expect(control.get_by_text("model not found")).to_be_attached(timeout=PATIENCE)
    assert "model not found" not in control.inner_text()

    # A viewer that runs no scripts, as on GitHub.
    page, _ = nbconvert.HTMLExporter().from_filename(tmp_path / "notebooks/02-fgsm.ipynb")
    learner.page.set_content(re.sub(r"(?s)<script.*?</script>", "", page))
    expect(learner.page.locator(".adv-saved img:visible")).to_have_count(2)


def test_a_slow_slider_says_so_and_skips_to_the_latest_move(learner):
    learner.open("notebooks/index.ipynb")
    learner.edit("def show(eps):\n", "asked = []\n\ndef show(eps):\n    asked.append(eps * 255)\n")
    control = learner.run(CONTROL)
    slider = control.get_by_role("slider")
    slider.press("ArrowRight")
    shows(control, "Working…")
    for _ in range(3):
        slider.press("ArrowLeft")
    shows(control, "Change ×127")
    assert "Working" not in control.inner_text()
    learner.edit("from advhelpers.claims import claim", "print(asked); raise SystemExit")
    shows(learner.run("print(asked)"), re.compile(r"\[4.0, (8.0, )?1.0\]"))

    learner.go_to("With five minutes")
    learner.page.get_by_role("link", name="playground").click()
    learner.page.get_by_role("heading", name="Playground").wait_for()
    learner.wait_for_the_kernel()
    learner.command("notebook:run-all-cells")
    shows(learner.page.frame_locator("iframe[title=Playground]").locator("body"), "✗ Fooled")


def upload(learner, path):
    chooser = learner.go_to("forms.Photo(")
    chooser.locator("input[type=file]").set_input_files(path)
    return chooser


def test_a_phone_photo_is_attacked_saved_and_checked(learner, tmp_path):
    smooth = images.open_image(images.photo_path("espresso")).resize((5400, 3600))
    grain = np.random.default_rng(0).integers(8, size=(3600, 5400, 3), dtype=np.uint8)
    big = tmp_path / "Zoë &amp; I (1).jpg"
    Image.fromarray(np.asarray(smooth).clip(0, 247) + grain).save(big, quality=99, subsampling=0)
    assert big.stat().st_size > 12e6

    learner.open("notebooks/05-your-own-photo.ipynb")
    learner.run("x = images.load_image(photo.source)", "notebook:run-all-above")
    chooser = upload(learner, big)
    expect(chooser.locator("b:visible")).to_have_text(big.name, timeout=PATIENCE)
    assert (tmp_path / "notebooks/uploads" / big.name).read_bytes() == big.read_bytes()

    learner.kernel("restartKernel()")
    learner.run("def jpeg", "notebook:run-all-above")
    assert "“Our example is a pair of cocker spaniels”" in learner.printed()
    shows(learner.go_to("x = images.load_image(photo.source)"), "espresso")

    form = learner.go_to("forms.Form(")
    form.get_by_label("Search").fill("polar bear")
    expect(form.get_by_label("Target")).to_have_value("ice bear", timeout=PATIENCE)
    form.get_by_role("button", name="Attack").click()
    shows(form, "Working…")
    learner.kernel("session.kernel.interrupt()")
    expect(form.get_by_role("button", name="Attack")).to_be_enabled(timeout=PATIENCE)
    assert "Working" not in form.inner_text()

    form.get_by_role("button", name="Attack").click()
    shows(form, "Working…")
    link = form.get_by_role("link", name="Download adversarial.png")
    expect(link).to_be_in_viewport(timeout=PATIENCE)
    with learner.page.expect_download() as download:
        link.click()
    download.value.save_as(tmp_path / "adversarial.png")
    shows(upload(learner, tmp_path / "adversarial.png"), "adversarial.png")
    learner.go_to("forms.Form(").get_by_role("button", name="Attack").click()
    shows(form, "As it is, this file makes the model say ice bear.")

    with (tmp_path / "film.jpg").open("wb") as file:
        file.truncate(101_000_000)
    shows(upload(learner, tmp_path / "film.jpg"), "must be under 100 MB")
    learner.go_to("forms.Form(").get_by_role("button", name="Attack").click()
    expect(form.get_by_role("alert")).to_have_text([re.compile("film.jpg has not arrived")] * 2)
