import base64
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from advhelpers import forms, images, models, plots
from tools.book.pairs import Pair

FIG, CAT = images.photo_path("fig"), images.photo_path("cat").read_bytes()


@pytest.fixture(autouse=True)
def live_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ADVHELPERS_RECORD", "")


def send(photo, name, content, piece=50_000, pieces=None):
    """Do what upload.js does."""
    for start in range(0, len(content) or 1, piece)[:pieces]:
        data = base64.b64encode(content[start : start + piece]).decode()
        photo.inbox.value = json.dumps(
            {"name": name, "size": len(content), "start": start, "data": data}
        )
    return photo.inbox.value


def test_the_form(tmp_path):
    def run(source, target, progress):
        size, tick = images.open_image(source).size, progress(4)
        tick(), tick()
        return plots.note(f"{size} {target}")

    def submit():
        form.button.click()
        assert not form.button.disabled
        return form.output.value

    photo, target = forms.Photo(FIG), forms.Search("Target", models.search_classes, "ostrich")
    form = forms.Form(run, "Go", source=photo, target=target)
    address, search = photo.address, form.fields["target"].children[0]
    assert "(299, 299) ostrich" in submit()
    assert (form.bar.value, form.bar.max) == (2, 4)

    Image.new("RGB", (5, 7)).save(tmp_path / "my photo.png")
    address.value, search.value = f'"{tmp_path}/my photo.png"', "toast"
    assert "(5, 7) toaster" in submit()
    search.value = "qqqq"
    assert "Nothing matches" in submit()
    address.value, search.value = "absent.jpg", "fig"
    assert "There is no file" in submit()


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(["a.png", "../a.png", "..", "", ".arriving", ' "é <b>.png" ', "x" * 300]),
    st.binary(max_size=40),
    st.integers(1, 50),
)
def test_an_upload_arrives_whole_in_its_folder_and_replaces_nothing(name, content, piece):
    before, photo = (
        {path: path.read_bytes() for path in Path().glob("uploads/[!.]*")},
        forms.Photo(FIG),
    )
    assert send(photo, name, content, piece) == "done"
    assert Path(photo.source).read_bytes() == content
    assert Path(photo.source).resolve().parent == Path("uploads").resolve()
    assert all(path.read_bytes() == kept for path, kept in before.items())


def test_the_choice_outlasts_the_kernel_but_not_a_new_default(monkeypatch):
    send(forms.Photo(FIG), "mine.png", CAT)
    assert Path(forms.Photo(FIG).source).read_bytes() == CAT
    assert "mine.png" in forms.Photo(FIG).output.value
    assert forms.Photo("other.jpg").source == "other.jpg"
    with monkeypatch.context() as book:
        book.setenv("ADVHELPERS_RECORD", "1")
        assert forms.Photo(FIG).source == FIG
    forms.Photo(FIG).address.value = ""
    assert forms.Photo(FIG).source == FIG


def test_after_a_broken_upload_no_other_photo_is_taken():
    send(photo := forms.Photo(FIG), "image.png", CAT)
    assert send(photo, "image.png", CAT, pieces=1) == "more"
    for asked in (photo, forms.Photo(FIG)):
        with pytest.raises(ValueError, match="has not arrived"):
            images.load_image(asked.source)


def test_colabs_own_upload_reaches_the_chapter(monkeypatch):
    def upload():
        Path("mine (1).png").write_bytes(CAT)
        return {"mine (1).png": CAT}

    colab = SimpleNamespace(files=SimpleNamespace(upload=upload))
    monkeypatch.setitem(sys.modules, "google.colab", colab)
    cells = Pair("05-your-own-photo").read_text().cells
    (cell,) = (cell for cell in cells if "colab-upload" in cell.metadata.get("tags", []))
    exec(cell.source.replace("= False", "= True"), {"photo": (photo := forms.Photo(FIG))})
    assert Path(photo.source).read_bytes() == CAT
