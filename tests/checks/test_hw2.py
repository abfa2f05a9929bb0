"""The bank of answers to homework 2."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from advhelpers import data
from advhelpers.checks import Mistake, hw2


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
    by_model = {}

    def step(model, optimizer, x, y, eps):
        stored = by_model.setdefault(model, [])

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
        (hw2.fgsm, tf_fgsm("unwatched"), "gradient is None.*tape.watch"),
        (hw2.fgsm, tf_fgsm("softmax twice"), "Softmax is applied twice"),
        (hw2.fgsm, tf_fgsm("wrong sign"), "sign is wrong"),
        (hw2.fgsm, tf_fgsm("unclipped"), "pixels leave"),
        (hw2.train_step, tf_step("clean"), "clean images only"),
        (hw2.train_step, tf_step("unused"), "not learned from"),
        (hw2.train_step, lambda *a: tf_step()(*a[:4], a[4] / 100), "small part"),
        (hw2.train_step, tf_step("stale"), "stale"),
        (hw2.train_step, tf_step("shared tape"), "attack's own gradient"),
    ],
)
def test_hw2_names_the_mistake(check, answer, message):
    for seed in range(20):
        with pytest.raises(Mistake, match=message):
            check(answer, seed)


@pytest.mark.parametrize("floatx", ["float32", "float64"])
@pytest.mark.parametrize("quirk", ["", "sum", "mixed", "added"])
def test_hw2_accepts(quirk, floatx, capsys):
    keras.config.set_floatx(floatx)
    keras.config.set_dtype_policy(floatx)
    try:
        hw2.fgsm(tf.function(tf_fgsm()))
        for seed in range(20):
            hw2.fgsm(tf_fgsm(), seed)
            hw2.train_step(tf_step(quirk), seed)
    finally:
        keras.config.set_floatx("float32")
        keras.config.set_dtype_policy("float32")
    assert capsys.readouterr().out.count("✓") == 41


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
        "under FGSM": lambda: hw2.iterative_attack(tf_fgsm(), model),
        "over the budget": lambda: hw2.iterative_attack(
            lambda m, x, y, eps: tf_fgsm()(m, tf_fgsm()(m, x, y, eps), y, eps), model
        ),
    }.items():
        with pytest.raises(Mistake, match=message):
            attempt()


@pytest.mark.parametrize("mask", ["large logits", "a saturated layer"])
def test_hw2_sees_through_a_masked_gradient(undefended, mask):
    model = keras.models.clone_model(undefended[0])
    *hidden, kernel, bias = undefended[0].get_weights()
    model.set_weights([*hidden, 1000 * kernel, 1000 * bias])
    if mask == "a saturated layer":
        model.add(keras.layers.Dense(10, "softmax", False, keras.initializers.Identity(5.0)))
    with pytest.raises(Mistake, match=r"white-box PGD|masks the gradient"):
        hw2.defended_model(model, 0.1)
