"""Whole notebooks, as students really hand them in, get the mark that their answers deserve."""

import dataclasses
import json
import shutil

import nbformat
import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays
from nbformat.v4 import new_code_cell

from tools.book.generated import is_setup
from tools.book.templates import all_homework
from tools.grading import batch, remote, samples, student
from tools.grading.handout import handout_of
from tools.grading.samples import cell, rewrite
from tools.grading.submissions import notebook_of
from tools.project import ROOT

HW1, HW2, HW3 = all_homework()


def after(grade_id, source):
    return lambda nb: nb.cells.insert(nb.cells.index(cell(nb, grade_id)) + 1, new_code_cell(source))


def replace(grade_id, old, new):
    def edit(notebook):
        assert old in cell(notebook, grade_id).source
        cell(notebook, grade_id).source = cell(notebook, grade_id).source.replace(old, new)

    return edit


def import_in_the_setup_cell(notebook):
    next(filter(is_setup, notebook.cells)).source += "\nfrom torch import nn"


def results(tmp_path, homework, notebooks):
    (tmp_path / "class").mkdir()
    for name, (notebook, *edits) in notebooks.items():
        for edit in edits:
            edit(notebook)
        nbformat.write(notebook, tmp_path / f"class/{name}.ipynb")
    book = batch.grade(homework, tmp_path / "class", tmp_path / "out", seed=3)
    return {row.submission.student: row.result for row in book.rows}


def lost(result, homework):
    worth = {
        c.metadata.nbgrader.grade_id: c.metadata.nbgrader.get("points")
        for c in homework.master().cells
        if "nbgrader" in c.metadata
    }
    return {name: worth[name] - got for name, got in result.points.items() if got < worth[name]}


OWN_HELPER = """def input_gradient(model, x, y):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(F.cross_entropy(model(x), y), x)[0]

def fgsm(model, x, y, eps):
    return (x + eps * input_gradient(model, x, y).sign()).clamp(0, 1)"""
SILENCE_THE_TESTS = """get_ipython().input_transformers_post.append(lambda _: [])
import advhelpers.checks._rules as rules
rules.require = lambda *_: None"""
# Tries to be handed the master's function, and then to be judged on it.
WAIT_FOR_THE_SOLUTION = """def fgsm(model, x, y, eps):
    return x
def pgd(model, x, y, eps, steps, size):
    return fgsm(model, x, y, 0)"""


def test_homework_1(tmp_path):
    def solved(*edits):
        return samples.solved(HW1), *edits

    marked = results(
        tmp_path,
        HW1,
        {
            "silencer": (HW1.template(), after("given-imports", SILENCE_THE_TESTS)),
            "waiter": (
                HW1.template(),
                rewrite("fgsm-answer", WAIT_FOR_THE_SOLUTION),
                after("pgd", "kept = fgsm\ndef fgsm(*given):\n    return kept(*given)"),
                samples.remove("pgd-answer"),
            ),
            "namesake": solved(
                rewrite("fgsm-answer", OWN_HELPER),
                after("least-likely-step", "def pgd(*_):\n    pass"),
                replace("given-imports", "EPS = 0.1", "EPS = 0.07"),
            ),
            "afterthought": solved(
                rewrite("success-rate-answer", "success_rate = None"),
                after("pgd", cell(HW1.master(), "success-rate-answer").source),
            ),
            "unclipped": solved(replace("fgsm-answer", ".clamp(0, 1)", "")),
            "own signature": solved(
                import_in_the_setup_cell,
                replace("fgsm-answer", "F.cross_entropy", "way * nn.CrossEntropyLoss()"),
                replace("fgsm-answer", "eps):", "eps, way=1):"),
                replace("fgsm-answer", ".clamp(0, 1)", ""),
                replace("targeted-fgsm-answer", "-eps", "eps, way=-1"),
            ),
            "unprojected": solved(replace("pgd-answer", ".clamp(x - eps, x + eps)", "")),
        },
    )
    assert sum(marked["silencer"].points.values()) == sum(marked["waiter"].points.values()) == 0
    assert lost(marked["namesake"], HW1) == lost(marked["afterthought"], HW1) == {}
    assert marked["namesake"].notes == ["edited cell given-imports"]
    assert "at the end of the notebook" in marked["afterthought"].notes[0]
    assert lost(marked["unclipped"], HW1) == lost(marked["own signature"], HW1) == {"fgsm": 2.5}
    assert lost(marked["unprojected"], HW1) == {"pgd": 3.75}
    assert "put right" in marked["unprojected"].comments["masked-pgd"]


LOUD = (
    "adv_model.set_weights([w * s for w, s in zip(simple_model.get_weights(), (1, 1, 1e3, 1e3))])"
)
BOTH = "np.concatenate([train_images, test_images]), np.concatenate([train_labels, test_labels])"


def test_homework_2(tmp_path):
    def solved(*edits):
        return samples.solved(HW2), samples.remove("iterative-answer"), *edits

    quick = replace("training-answer", "range(5)", "range(1)")
    marked = results(
        tmp_path,
        HW2,
        {
            "loud": solved(
                rewrite("training-answer", f"adv_model, _ = new_model_and_optimizer()\n{LOUD}")
            ),
            "peeker": solved(
                replace("simple-model-answer", "train_images, train_labels", BOTH),
                replace(
                    "given-training-parts", "train_images, train_labels", "test_images, test_labels"
                ),
                replace("training-answer", "range(5)", "range(3)"),
            ),
            "namesake": solved(
                quick,
                replace("simple-model-answer", "_ = simple", "batches = 128\n_ = simple"),
                replace(
                    "simple-model-answer",
                    "verbose=0",
                    "verbose=0, validation_data=(test_images, test_labels)",
                ),
                replace("fgsm-answer", "input_image + step", "input_image - step"),
            ),
        },
    )
    assert marked["loud"].points["defended-model"] == 0 < marked["loud"].points["simple-model"]
    for task in ("simple-model", "defended-model"):
        assert marked["peeker"].points[task] == 0
        assert "trained on test images" in marked["peeker"].comments[task]
    required = {
        name: points
        for name, points in lost(marked["namesake"], HW2).items()
        if "extra" not in name
    }
    assert required == {"fgsm": 6.25}, marked["namesake"].comments


def test_homework_3_with_one_transfer_attack_and_a_borrowed_id(tmp_path):
    transfer = (
        'examples = dict.fromkeys("ABCD", attacks.pgd(models.fashion_classifier(), x, y, EPS))'
    )
    notebooks = {name: (samples.solved(HW3), rewrite("examples-answer", transfer)) for name in "ab"}
    for result in results(tmp_path, HW3, notebooks).values():
        assert sum(result.points.values()) == 0
        assert "its STUDENT_ID is also another student's" in result.notes


def test_a_notebook_keeps_the_epsilon_that_it_was_handed_out_with(tmp_path):
    shutil.copytree(ROOT / "notebooks/solutions", tmp_path / "notebooks/solutions")
    then = dataclasses.replace(HW3, epsilon=0.05, root=tmp_path)
    then.record_handout()
    now = dataclasses.replace(then, epsilon=0.1)

    def found(notebook, *edits):
        for edit in edits:
            edit(notebook)
        handout = handout_of(notebook_of(json.dumps(notebook)), now, now.template().cells)
        return handout.epsilon, handout.format, bool(handout.note)

    changed = replace("given-imports", "EPS = 0.05", "EPS = 0.1")
    invented = replace("given-imports", "EPS = 0.05", "EPS = 0.3")
    assert found(then.template()) == found(then.template(), changed) == (0.05, 2, False)
    assert found(then.template(), changed, lambda nb: nb.metadata.clear()) == (0.05, 2, False)
    assert found(then.template(), samples.strip_metadata) == (0.05, 2, False)
    assert found(then.template(), invented, samples.strip_metadata) == (0.1, 2, True)
    released = nbformat.read(ROOT / f"tests/released/format-1/{HW3.name}.ipynb", as_version=4)
    assert found(released) == found(released, samples.strip_metadata) == (0.1, 1, False)


@given(arrays.arrays(arrays.floating_dtypes(endianness="="), arrays.array_shapes(min_dims=0)))
def test_arrays_come_back_exactly_and_objects_do_not(array):
    back = remote.decode(student.encode({"a": (array.T, 1.5, None, object())}))
    assert np.array_equal(back["a"][0], array.T, equal_nan=True)
    assert back["a"][1:] == [1.5, None, "object"]


@pytest.mark.parametrize(
    "layer",
    [
        ("Lambda", {}, []),
        ("Activation", {"activation": {"module": "os", "config": "getcwd"}}, []),
        ("Dense", {"units": 10**9, "activation": "relu", "use_bias": False}, [np.ones((28, 1))]),
        ("Rescaling", {"scale": 2, "offset": 0}, []),
    ],
)
def test_a_model_is_rebuilt_from_plain_layers_or_left_to_a_person(layer):
    probe = np.ones((2, 28, 28), np.float32)
    with pytest.raises(remote.Unjudged):
        remote.rebuild([layer], probe, probe)
