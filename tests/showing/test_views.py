import asyncio
import base64
import io
import itertools
import re

import numpy as np
import pytest
from PIL import Image

from advhelpers import forms, plots, widgets
from advhelpers.claims import claim

HOSTILE = '</script><img src=x onerror="alert(1)">'


def pictures(html):
    sources = re.findall(r'src="data:image/\w+;base64,([^"]+)"', html)
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(s))).convert("RGB")) for s in sources]


def test_a_perturbation_is_exact_signed_and_states_its_gain():
    x = np.full((2, 3), 100 / 255)
    view = plots.triptych(x, x + np.array([-4, 0, 4]) / 255)
    rows = [picture[0, :, 0].tolist() for picture in pictures(view._repr_html_())]
    assert rows == [[100, 100, 100], [4, 128, 252], [96, 100, 104]]
    assert "×31" in view.text


def test_the_grid_marks_right_and_wrong():
    html = plots.prediction_grid(np.zeros((2, 28, 28)), [1, 8], np.eye(10)[[1, 5]])._repr_html_()
    assert re.findall("[✓✗] \\w+|true: \\w+", html) == ["✓ trouser", "✗ sandal", "true: bag"]


def test_text_stays_text():
    image = np.zeros((4, 4))
    view = plots.gallery({HOSTILE: image}, [HOSTILE], alt=HOSTILE) + plots.note(HOSTILE)
    view += plots.bars({HOSTILE: 1}, title=HOSTILE) + plots.download(image, HOSTILE)
    view += plots.table({HOSTILE: {HOSTILE: HOSTILE}}, HOSTILE)
    assert "<img src=x" not in view._repr_html_()
    control = widgets.control(lambda a: view, a=widgets.dropdown(HOSTILE, [HOSTILE]))
    assert control.recorded_html().count("</script>") == 2


def test_a_live_control_follows_every_setting():
    control = widgets.control(
        lambda a, b: plots.note(f"{a}{b}"),
        a=widgets.slider("A", {"one": 1, "two": 2, "three": 3}, start="two"),
        b=widgets.dropdown("B", "xy"),
    )
    assert ">2x<" in control.output.value
    for a, b in itertools.product(range(3), range(2)):
        control.fields["a"].index, control.fields["b"].index = a, b
        assert f">{a + 1}{'xy'[b]}<" in control.output.value


def test_an_error_is_shown_live_and_stops_a_recording():
    control = widgets.control(lambda n: plots.note(str(1 / n)), n=widgets.slider("n", [1, 0, 2]))
    control.fields["n"].index = 1
    assert "ZeroDivisionError" in control.output.value
    control.fields["n"].index = 2
    assert "0.5" in control.output.value
    with pytest.raises(ZeroDivisionError):
        control.recorded_html()


def test_of_several_quick_moves_only_the_last_is_computed():
    async def move():
        control.fields["n"].index = 1
        control.fields["n"].index = 2
        assert "Working" in control.status.value
        await asyncio.sleep(0.35)

    asked = []
    control = widgets.control(lambda n: plots.note(asked.append(n)), n=widgets.slider("n", "abc"))
    asyncio.run(move())
    assert asked == ["a", "c"] and "Working" not in control.status.value


def test_an_interrupt_leaves_no_status_behind():
    def run(progress):
        assert "Working" in form.status.value and form.button.disabled
        raise KeyboardInterrupt

    (form := forms.Form(run, "Go")).button.click()
    assert "Stopped." in form.output.value
    assert "Working" not in form.status.value and not form.button.disabled


@pytest.mark.parametrize("error", [AssertionError, KeyError])
def test_a_false_claim_stops_the_book_and_not_a_learner(error, monkeypatch, capsys):
    monkeypatch.setenv("ADVHELPERS_RECORD", "1")
    with pytest.raises(AssertionError, match="It is a tray"), claim("It is a tray"):
        raise error
    monkeypatch.delenv("ADVHELPERS_RECORD")
    with claim("It is a fig"):
        pass
    with claim("It is a tray"):
        raise error
    (line,) = capsys.readouterr().out.splitlines()
    assert "“It is a tray”" in line


def test_numbers_may_stand_for_text():
    image = np.zeros((4, 4))
    assert plots.gallery({0.1: image, 2: image}, [3, 4], alt=5).text == "0.1: 3 | 2: 4"
    assert plots.table({1: {0.5: 2}, 3: {4: 5}}, 0).text == "0 | 0.5 | 4\n1 | 2 | \n3 |  | 5"
    assert "font-weight:700" in plots.bars({7: 0.9, 8: 0.1}, highlight=8)._repr_html_()
    assert widgets.slider("ε", {0.1: "a", 0.2: "b"}, start=0.2).start == 1
