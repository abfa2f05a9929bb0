"""Every known wrong answer is caught and named, and every right one accepted."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
import torch.nn.functional as F

from advhelpers import attacks, data, models
from advhelpers.checks import Mistake, hw1, hw2, hw3


def gradient(model, x, y, *quirks):
    x = x.detach().clone().requires_grad_("untracked" not in quirks)
    z = model(x).double() if "float64" in quirks else model(x)
    loss = F.cross_entropy(
        z.softmax(1) if "softmax twice" in quirks else z,
        y,
        reduction="sum" if "sum" in quirks else "mean",
    )
    if "margin" in quirks:
        loss = ((z - 1e9 * F.one_hot(y, 10)).amax(1) - z.gather(1, y[:, None])[:, 0]).sum()
    if "backward" in quirks or "untracked" in quirks:
        loss.backward()
        return x.grad
    return (
        -torch.autograd.grad(-loss, x)[0]
        if "negated" in quirks
        else torch.autograd.grad(loss, x)[0]
    )


def one_step(*quirks, way=1):
    def attack(model, x, y, eps):
        g = gradient(model, x, y, *quirks) * (-way if "wrong sign" in quirks else way)
        if "nothing" in quirks:
            return x
        if "borrowed" in quirks:
            return attacks.fgsm(model, x, y, eps)
        if "in place" in quirks:
            return x.add_(eps * g.sign()).clamp_(0, 1)
        if "tiny gradients up" in quirks:
            g = g.where(g.abs() > 1e-4 * g.abs().mean(), 1)
        x_adv = (x.double() if "float64" in quirks else x) + eps * (
            g if "raw" in quirks else g.sign()
        )
        x_adv = x_adv if "unclipped" in quirks else x_adv.clamp(0, 1)
        return (x_adv * 255).byte() if "integers" in quirks else x_adv

    return attack


def many_steps(*quirks, way=1, norm="linf"):
    def length(v):
        return 1e-30 + (
            v.norm() if "batch norm" in quirks else v.norm(dim=(1, 2, 3), p=2, keepdim=True)
        )

    def attack(model, x, y, eps, steps, size, mask=1):
        if "swapped" in quirks:
            eps, size = size, eps
        x_adv, velocity, first = x, 0, None
        if {"random start", "centred on start"} & set(quirks):
            x_adv = (x + torch.empty_like(x).uniform_(-eps, eps)).clamp(0, 1)
        centre = x_adv if "centred on start" in quirks else x
        for _ in range(steps):
            if "early stop" in quirks and ((model(x_adv).argmax(1) == y) == (way < 0)).all():
                break
            g = (
                first
                if "once" in quirks and first is not None
                else gradient(model, x_adv, y, *quirks)
            )
            first = g
            if "momentum" in quirks:
                g = velocity = 0.5 * velocity + g / length(g)
            step = g if "raw" in quirks else g.sign() if norm == "linf" else g / length(g)
            step = step * size * (-way if "wrong sign" in quirks else way)
            step = step if "mask last" in quirks else step * mask
            centre = x_adv if "centred on iterate" in quirks else centre
            moved = (x_adv + step).clamp(0, 1) if "pixels first" in quirks else x_adv + step
            if "clips the step" in quirks:
                moved = x_adv + step.clamp(-eps, eps)
            elif norm == "l2":
                moved = x + (moved - x) * (eps / length(moved - x)).clamp(max=1)
            elif "clamps delta" in quirks:
                moved = centre + (moved - centre).clamp(-eps, eps)
            else:
                moved = moved.clamp(centre - eps, centre + eps)
            x_adv = moved if {"unclipped", "pixels first"} & set(quirks) else moved.clamp(0, 1)
        return x + (x_adv - x) * mask if "mask last" in quirks else x_adv

    return attack


def search(*quirks):
    def answer(model, x, y, max_eps):
        best, x_adv = torch.full((len(x),), torch.inf), x.clone()
        for eps in torch.linspace(max_eps, 0, 11 if "coarse" in quirks else 101):
            attempt = one_step()(model, x, y, eps)
            fooled = model(attempt).argmax(1) != y
            best[fooled], x_adv[fooled] = eps, attempt[fooled]
        return best / (2 if "boasts" in quirks else 1), x if "no proof" in quirks else x_adv

    return answer


def named(check, answer, message):
    return pytest.param(
        check, answer, message, id=f"{getattr(check, 'func', check).__name__}: {message}"
    )


@pytest.mark.parametrize("seed", [0, 77])
@pytest.mark.parametrize(
    ("check", "answer", "message"),
    [
        named(hw1.fgsm, one_step("nothing"), "unchanged"),
        named(hw1.fgsm, one_step("wrong sign"), "sign is wrong"),
        named(hw1.targeted_fgsm, one_step(), "away from the target"),
        named(hw1.fgsm, one_step("raw"), "raw gradient"),
        named(hw1.fgsm, one_step("unclipped"), "pixels leave"),
        named(hw1.fgsm, one_step("in place"), "in place"),
        named(hw1.fgsm, one_step("integers"), "integers"),
        named(hw1.fgsm, one_step("untracked"), "gradient is None"),
        named(hw1.fgsm, one_step("softmax twice"), "Softmax is applied twice"),
        named(hw1.fgsm, one_step("borrowed"), "Write your own"),
        named(hw1.fgsm, lambda *_: None, "returns None"),
        named(hw1.pgd, many_steps("wrong sign"), "sign is wrong"),
        named(hw1.pgd, many_steps("raw"), "raw gradient"),
        named(hw1.pgd, many_steps("unclipped"), "pixels leave"),
        named(hw1.pgd, many_steps("clips the step"), "not the total"),
        named(hw1.pgd, many_steps("centred on iterate"), "ball moves with the iterate"),
        named(hw1.pgd, many_steps("centred on start"), "centred on your random start"),
        named(hw1.pgd, many_steps("once"), "only once"),
        named(hw1.pgd, many_steps("swapped"), "swapped"),
        named(hw1.pgd, many_steps("softmax twice"), "Softmax is applied twice"),
        named(hw1.pgd, lambda m, x, y, eps, *_: attacks.pgd(m, x, y, eps), "Write your own"),
        named(hw1.pgd, lambda m, x, y, e, *_: many_steps()(m, x, y, e, 8, e / 4), "you are given"),
        named(hw1.targeted_pgd, many_steps(), "away from the target"),
        named(hw1.l2_pgd, many_steps("batch norm", norm="l2"), "whole batch"),
        named(hw1.masked_pgd, many_steps("random start"), "outside the mask"),
        named(hw1.masked_pgd, many_steps("mask last"), "only at the end"),
        named(hw1.smallest_eps, search("coarse"), "above the smallest"),
        named(hw1.smallest_eps, search("boasts"), "outside the budget"),
        named(hw1.smallest_eps, search("no proof"), "does not fool"),
        named(
            hw1.success_rate, lambda m, x, y, _: (m(x).argmax(1) != y).float().mean(), "any error"
        ),
        named(hw1.success_rate, lambda *_: 0.97, "not what the model does"),
    ],
)
def test_hw1_names_the_mistake(check, answer, message, seed):
    with pytest.raises(Mistake, match=message):
        check(answer, seed)


@pytest.mark.parametrize(
    "quirk", ["", "sum", "backward", "negated", "float64", "tiny gradients up"]
)
def test_hw1_accepts_one_step(quirk, capsys):
    for seed in range(8):
        hw1.fgsm(one_step(quirk), seed)
        hw1.targeted_fgsm(one_step(quirk, way=-1), seed)
    assert capsys.readouterr().out.count("✓") == 16


RIGHT_WALKS = "sum,backward,clamps delta,pixels first,random start,early stop,margin,momentum"


@pytest.mark.parametrize(("seed", "quirk"), list(enumerate(RIGHT_WALKS.split(","))))
def test_hw1_accepts_many_steps(quirk, seed, capsys):
    hw1.pgd(many_steps(quirk), seed)
    hw1.targeted_pgd(many_steps(quirk, way=-1), seed)
    assert capsys.readouterr().out.count("✓") == 2


def test_hw1_accepts_a_loop_over_images(capsys):
    def one_at_a_time(model, x, y, eps, steps, size, mask):
        parts = zip(x.split(1), y.split(1), mask.split(1), strict=True)
        return torch.cat([many_steps()(model, a, b, eps, steps, size, m) for a, b, m in parts])

    hw1.masked_pgd(one_at_a_time)
    assert "✓" in capsys.readouterr().out


def test_in_a_notebook_a_mistake_is_printed_where_nbgrader_counts_it(monkeypatch, capsys):
    monkeypatch.setattr("advhelpers.checks._rules.get_ipython", object)
    monkeypatch.setenv("ADVHELPERS_RECORD", "")
    hw1.fgsm(one_step("nothing"))
    assert capsys.readouterr() == ("", "✗ The images come back unchanged.\n")
    monkeypatch.setenv("ADVHELPERS_RECORD", "1")
    with pytest.raises(Mistake):
        hw1.fgsm(one_step("nothing"))


def test_the_broken_attacks_of_hw1_are_broken(chapter_code):
    given = chapter_code("solutions/hw1-attacks", "broken", torch=torch, F=F)
    for name in ("l2_pgd", "targeted_pgd", "least_likely_step"):
        with pytest.raises(Mistake, match=r"whole batch|random start|in place"):
            getattr(hw1, name)(given[f"broken_{name}"])


def tf_fgsm(*quirks):
    def attack(model, x, one_hot, eps):
        with tf.GradientTape() as tape:
            if "unwatched" not in quirks:
                tape.watch(x)
            p = tf.nn.softmax(model(x)) if "softmax twice" in quirks else model(x)
            loss = keras.losses.categorical_crossentropy(one_hot, p)
        x_adv = x + (-eps if "wrong sign" in quirks else eps) * tf.sign(tape.gradient(loss, x))
        return x_adv if "unclipped" in quirks else tf.clip_by_value(x_adv, 0, 1)

    return attack


def tf_step(*quirks):
    stored = []

    def step(model, optimizer, x, y, eps):
        def loss_on(images, labels=y):
            losses = keras.losses.sparse_categorical_crossentropy(labels, model(images))
            return tf.reduce_sum(losses) if "sum" in quirks else tf.reduce_mean(losses)

        if "clean" not in quirks and "shared tape" not in quirks:
            stored.append(tf_fgsm()(model, x, tf.one_hot(y, 10), eps))
        with tf.GradientTape(persistent=True) as tape:
            if "shared tape" in quirks:
                tape.watch(x)
                clean = loss_on(x)
                with tape.stop_recording():
                    x_adv = tf.clip_by_value(x + eps * tf.sign(tape.gradient(clean, x)), 0, 1)
                loss = clean + loss_on(x_adv)
            elif "clean" in quirks:
                loss = loss_on(x)
            elif "unused" in quirks:
                loss, _ = loss_on(x), loss_on(stored[-1])
            elif "added" in quirks:
                loss = loss_on(x) + loss_on(stored[-1])
            elif "mixed" in quirks:
                loss = loss_on(tf.concat([x, stored[-1]], 0), tf.tile(y, [2]))
            else:
                loss = loss_on(stored[0 if "stale" in quirks else -1])
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)

    return step


@pytest.mark.parametrize(
    ("check", "answer", "message"),
    [
        named(hw2.fgsm, tf_fgsm("unwatched"), "gradient is None"),
        named(hw2.fgsm, tf_fgsm("softmax twice"), "Softmax is applied twice"),
        named(hw2.fgsm, tf_fgsm("wrong sign"), "sign is wrong"),
        named(hw2.fgsm, tf_fgsm("unclipped"), "pixels leave"),
        named(hw2.train_step, tf_step("clean"), "clean images only"),
        named(hw2.train_step, tf_step("unused"), "not learned from"),
        named(hw2.train_step, lambda *a: tf_step()(*a[:4], a[4] / 100), "small part"),
        named(hw2.train_step, tf_step("stale"), "stale"),
        named(hw2.train_step, tf_step("shared tape"), "attack's own gradient"),
    ],
)
def test_hw2_names_the_mistake(check, answer, message):
    with pytest.raises(Mistake, match=message):
        check(answer)


@pytest.mark.parametrize("floatx", ["float32", "float64"])
@pytest.mark.parametrize("quirk", ["", "sum", "mixed", "added"])
def test_hw2_accepts(quirk, floatx, capsys):
    keras.config.set_floatx(floatx)
    keras.config.set_dtype_policy(floatx)
    try:
        hw2.fgsm(tf.function(tf_fgsm()), seed=len(quirk))
        hw2.train_step(tf_step(quirk), seed=len(quirk))
    finally:
        keras.config.set_floatx("float32")
        keras.config.set_dtype_policy("float32")
    assert capsys.readouterr().out.count("✓") == 2


@pytest.fixture(scope="module")
def undefended():
    def trained(seed):
        keras.utils.set_random_seed(seed)
        layers = [keras.layers.Dense(32, "relu"), keras.layers.Dense(10, "softmax")]
        model = keras.Sequential([keras.Input((28, 28)), keras.layers.Flatten(), *layers])
        model.compile("adam", "sparse_categorical_crossentropy")
        model.fit(*data.fashion_mnist("train"), batch_size=256, verbose=0)
        return model

    return trained(0), trained(1)


def test_hw2_attacks_the_model_itself(undefended):
    model, other = undefended
    x, y = data.fashion_mnist("test")

    def accuracy(source):
        attacked = tf_fgsm()(source, tf.constant(x), tf.one_hot(y, 10), 0.1)
        return np.mean(np.argmax(model(attacked), axis=1) == y)

    hw2.history([0.1, 0.2, accuracy(model)], model, other, 0.1)
    for message, attempt in {
        "above 85%": lambda: hw2.simple_model(model),
        "white-box PGD": lambda: hw2.defended_model(model, 0.1),
        "another model's": lambda: hw2.history([0.1, 0.2, accuracy(other)], model, other, 0.1),
        "not what the model scores": lambda: hw2.history([0.5, 0.6, 0.7], model, other, 0.1),
        "under FGSM|more than half": lambda: hw2.iterative_attack(tf_fgsm(), model),
        "over the budget": lambda: hw2.iterative_attack(
            lambda m, x, y, eps: tf_fgsm()(m, tf_fgsm()(m, x, y, eps), y, eps), model
        ),
    }.items():
        with pytest.raises(Mistake, match=message):
            attempt()


@pytest.mark.parametrize("eps", [0.05, 0.1])
def test_hw3_verifies_examples_itself(eps):
    x, y = hw3.images()
    strong = attacks.pgd(models.fashion_classifier(), x, y, eps, steps=20)
    for name in "ABD":
        hw3.examples({name: strong}, name, eps, at_most=0.1)
    for images, message in [
        (x, "unchanged"),
        (1 - x, "over the budget"),
        (strong[:5], "shape"),
        (many_steps()(hw3.suspects()["B"], x, y, eps, 10, eps / 4), "stronger attack"),
    ]:
        with pytest.raises(Mistake, match=message):
            hw3.examples({"B": images}, "B", eps, at_most=0.1)
    with pytest.raises(Mistake, match="does not fit"):
        hw3.diagnosis({"A": "saturated loss"}, "A", expected="flat steps")
