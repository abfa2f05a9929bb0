"""Runs in each chapter's kernel after its last cell: do its controls call the code on the page?"""

import gc
import itertools

from advhelpers import widgets

# The names on each page that a reader can redefine, and expect to see in its control.
OBEYED = {
    "index": "disguised model cat",
    "01-classification": "classifiers",
    "02-fgsm": "fgsm sign_step input_gradient model",
    "03-targeted": "targeted_fgsm rank targets",
    "04-iterative": "pgd_loop pgd_step steepest_step project",
    "05-your-own-photo": "jpeg x_plain x_tough",
    "06-smallest-perturbations": "growing_pgd deepfool carlini_wagner jsma",
    "07-black-box": "square rays repaint_square victim",
    "08-patches": "paste patch",
    "09-adversarial-training": "pgd loss_gradient defended standard",
    "10-training-that-holds": "by_budget",
    "11-false-defences": "pgd adapted logit_loss bpda_loss eot_loss defences",
    "12-certificates": "proved worst_logits push_interval worst_linear survives_pgd shipped",
    "13-audit-your-model": "audit model",
}


class Touched(BaseException):
    pass


class Tripwire:
    def trip(self, *_, **__):
        raise Touched

    __call__ = __getitem__ = __getattribute__ = trip


def is_plain(value):
    return all(map(is_plain, value)) if type(value) is tuple else type(value) in (str, int, float)


def uses(control, settings, namespace, name):
    kept, namespace[name] = namespace[name], Tripwire()
    try:
        for setting in settings:
            control.view(**setting)
    except Touched:
        return True
    finally:
        namespace[name] = kept
    return False


def probe(chapter, namespace):
    assert chapter in OBEYED, "In tests/book/probe.py, list what this chapter's control calls."
    (control,) = (item for item in gc.get_objects() if type(item) is widgets.Control)
    # Every setting has been recorded by now, so a cache would get past the tripwire.
    options = {name: list(choice.options.values()) for name, choice in control.choices.items()}
    for name, values in options.items():
        assert all(map(is_plain, values)), f"{name} holds objects, which go stale. Use their names."
    # The first setting changes fastest, and the rest are tried from their far end.
    combinations = list(itertools.product(*(values[::-1] for values in reversed(options.values()))))
    settings = [dict(zip(reversed(options), values, strict=True)) for values in combinations]
    for name in OBEYED[chapter].split():
        assert uses(control, settings, namespace, name), f"The control ignores {name}."
