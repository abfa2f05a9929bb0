"""Checks for homework 2, in TensorFlow. Models take N×28×28 images and return probabilities."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy.special import softmax

from advhelpers import data
from advhelpers.checks import _rules as rules
from advhelpers.checks._rules import Answer, Linear, check, require

SHAPE = (28, 28)
EXTRA_CREDIT_EPS, MIN_CLEAN_ACCURACY = 0.04, 0.6
# Accuracy under PGD that a defended model must keep, by ε. See tools/grading/calibrate.py.
MIN_ROBUST_ACCURACY = {0.05: 0.55, 0.1: 0.2}


def _spy(record: Linear) -> keras.Model:
    """Return a `Linear` as a Keras model that records its inputs, inside tf.function too."""

    class Recorder(keras.layers.Identity):
        def call(self, x: tf.Tensor) -> tf.Tensor:
            record.notice_caller()
            tf.numpy_function(lambda a: record.seen.append(a.copy()), [tf.stop_gradient(x)], [])
            return x

    head = keras.layers.Dense(len(record.bias), activation="softmax")
    model = keras.Sequential([keras.Input(SHAPE), Recorder(), keras.layers.Flatten(), head])
    model.set_weights([record.weights, record.bias])
    return model


def _tensor(array: np.ndarray) -> tf.Tensor:
    return tf.constant(array, dtype=keras.config.floatx())


@rules.beside_the_answer
def _attack_trial(answer: Answer, target: Any, x: np.ndarray, y: np.ndarray, eps: float) -> Any:
    model = _spy(target) if isinstance(target, Linear) else target
    weights = model.get_weights()
    result = answer(model, _tensor(x), _tensor(np.eye(10)[y]), eps)
    is_intact = all(map(np.array_equal, weights, model.get_weights()))
    return result, is_intact, getattr(target, "borrowed", False)


def _attack(answer: Answer, target: Any, x: np.ndarray, y: np.ndarray, eps: float) -> np.ndarray:
    result, is_intact, borrowed = _attack_trial(answer, target, x, y, eps)
    require(not borrowed, rules.BORROWED)
    require(is_intact, "Your attack changes the model's weights. Only the image should change.")
    return rules.as_images(result, x)


def _log_odds(model: keras.Model, x: tf.Tensor, y: np.ndarray) -> tf.Tensor:
    """From the logits behind the softmax, since large ones would saturate it and hide the slope."""
    p = model(x, training=False)
    z = tf.cast(getattr(p, "_keras_logits", tf.math.log(p + 1e-30)), x.dtype)
    others = z + _tensor(np.where(np.eye(10)[y], -np.inf, 0))
    return tf.reduce_logsumexp(others, axis=1) - tf.gather(z, y, batch_dims=1)


def _accuracy(model: keras.Model, x: np.ndarray, y: np.ndarray) -> float:
    return float((np.argmax(model(_tensor(x), training=False), axis=1) == y).mean())


def _our_attack(model: Any, x: np.ndarray, y: np.ndarray, eps: float, steps: int) -> np.ndarray:
    images = x
    for _ in range(steps):
        with tf.GradientTape() as tape:
            tape.watch(point := _tensor(images))
            wrong = _log_odds(model, point, y)
        move = min(eps, 2.5 * eps / steps) * np.sign(tape.gradient(wrong, point))
        images = (images + move).clip(x - eps, x + eps).clip(0, 1)
    return images


def accuracy_under_pgd(model: keras.Model, eps: float, steps: int = 20, seed: int = 0) -> float:
    """Score 2,000 test images as the checks do. With no steps, this is the clean accuracy."""
    x, y = rules.test_sample(seed)
    return _accuracy(model, _our_attack(model, x, y, eps, steps), y)


def _require_trained(model: Any) -> None:
    require(isinstance(model, keras.Model) and model.built, "This is not a trained Keras model.")
    p = np.asarray(model(_tensor(np.random.default_rng(0).random((20, *SHAPE)))))
    require(p.shape == (20, 10), f"For 20 images the output has shape {p.shape}, not (20, 10).")
    require(p.min() >= 0 and np.allclose(p.sum(axis=1), 1, atol=1e-3), "End with a softmax.")
    require(p.max() > 0.24 or p.min() < 0.08, "Softmax is applied twice, or nothing was learnt.")


@check
def simple_model(model: Any) -> None:
    """Check the layers of a trained model, and its accuracy on the whole test set."""
    _require_trained(model)
    dense = [layer for layer in model.layers if layer.weights]
    message = "Use exactly two Dense layers, after flattening."
    require(
        len(dense) == 2 and all(isinstance(layer, keras.layers.Dense) for layer in dense), message
    )
    settings = str([layer.get_config() for layer in model.layers]).lower()
    require("relu" in settings or "re_lu" in settings, "The hidden layer needs a ReLU.")
    accuracy = _accuracy(model, *data.fashion_mnist("test"))
    require(accuracy > 0.85, f"Test accuracy is {accuracy:.1%}. It must be above 85%.")


@partial(check, by_aspect=True)
def fgsm(answer: Answer, seed: int = 0) -> None:
    """Check `answer(model, input_image, input_label, epsilon)`, with one-hot labels."""
    record, eps = rules.ten_classes(seed, SHAPE), rules.budget(seed)
    rules.judge_one_step(record, _attack(answer, record, record.x, record.y, eps), eps)


def _weight_gradient(record: Linear, x: np.ndarray) -> np.ndarray:
    slope = softmax(record.logits(x), axis=1) - np.eye(10)[record.y]
    return (x.reshape(len(x), -1).T @ slope).ravel() / len(x)


@rules.beside_the_answer
def _step_trial(answer: Answer, record: Linear, eps: float, starts: list[np.ndarray]) -> Any:
    model, optimizer, rounds = _spy(record), keras.optimizers.SGD(1.0), []
    optimizer.build(model.trainable_variables)
    for weights in starts:
        model.set_weights([weights, record.bias])
        record.seen = []
        answer(model, optimizer, _tensor(record.x), tf.constant(record.y), eps)
        rounds.append((record.seen, model.get_weights()[0]))
    return rounds


@partial(check, by_aspect=True)
def train_step(answer: Answer, seed: int = 0) -> None:
    """Check `answer(model, optimizer, images, labels, epsilon)`, with integer labels."""
    record, eps = rules.ten_classes(seed, SHAPE), rules.budget(seed)
    record.y = record.logits(record.x).argmax(axis=1)
    # The second round has other weights, which exposes stored examples.
    starts = [record.weights, np.random.default_rng(seed).permutation(record.weights)]
    for before, (seen, after) in zip(starts, _step_trial(answer, record, eps, starts), strict=True):
        record.weights, record.seen = before, seen
        _judge_update(record, (before - after).ravel(), eps)


def _judge_update(record: Linear, update: np.ndarray, eps: float) -> None:
    x, uphill = record.x, record.gradient(record.x, record.y)
    require(update.any(), "The weights do not change.")
    origin, delta = record.changes_seen()
    rows = x[origin] + delta
    clean = rules.sizes(delta) <= rules.SLACK
    require(not clean.all(), "The model is trained on clean images only.")
    rules.require_valid(rows, x[origin], eps)
    require(rules.sizes(delta).max() > eps / 2, "The attack uses only a small part of ε.")
    message = "The examples are stale, or made against another model. Attack the current weights."
    require(rules.agreement(delta, uphill[origin]) > 0.6, message)
    attacked = (x + eps * np.sign(uphill)).clip(0, 1)
    parts = np.stack([_weight_gradient(record, images) for images in (x, attacked)], axis=1)
    (on_clean, on_attacked), *_ = np.linalg.lstsq(parts, update, rcond=None)
    require(on_clean + on_attacked > 0, "The update raises the loss. Training should lower it.")
    message = "The update comes from the clean images: the attacked ones are not learned from."
    require(abs(on_attacked) > 0.01 * abs(on_clean), message)
    is_leaked = clean.sum() <= len(x) and np.allclose([on_clean, on_attacked], 1, atol=0.01)
    message = "The attack's own gradient ends up in the weight update. Keep the two apart."
    require(not is_leaked, f"{message} Clean images need a pass of their own.", "direction")


@check
def defended_model(model: Any, epsilon: float, seed: int = 0) -> None:
    """Attack a trained model with 20 steps of PGD, and check what accuracy is left."""
    _require_trained(model)
    clean, robust = (accuracy_under_pgd(model, epsilon, steps, seed) for steps in (0, 20))
    needed = np.interp(epsilon, list(MIN_ROBUST_ACCURACY), list(MIN_ROBUST_ACCURACY.values()))
    require(
        clean >= MIN_CLEAN_ACCURACY,
        f"Clean accuracy is {clean:.0%}, below {MIN_CLEAN_ACCURACY:.0%}. Is training complete?",
    )
    message = f"Under white-box PGD the model keeps {robust:.0%}, below {needed:.0%}."
    require(robust >= needed, f"{message} Were its examples clean, stale, or made at a smaller ε?")
    has_one_softmax = "softmax" not in str([layer.get_config() for layer in model.layers[:-1]])
    message = "A second softmax, or a saturated layer, masks the gradient: see chapter 11."
    require(has_one_softmax and accuracy_under_pgd(model, 1, 10, seed) < 0.05, message)


@check
def history(log: Sequence[float], model: Any, other_model: Any, epsilon: float) -> None:
    """Check a list of test accuracies under FGSM, one per epoch, that ends at `model`."""
    values = [float(np.ravel(value)[0]) for value in log if np.size(value) == 1]
    require(len(values) >= 3, "Log one accuracy after each epoch, for three epochs or more.")
    require(max(values) <= 1, "Log fractions between 0 and 1.")
    x, y = data.fashion_mnist("test")
    own, transferred = (_our_attack(source, x, y, epsilon, 1) for source in (model, other_model))
    errors = [abs(values[-1] - _accuracy(model, images, y)) for images in (own, transferred, x)]
    if errors[0] > 0.002:
        require(errors[1] > 0.002, "You evaluate on another model's examples. Attack this one.")
        require(errors[2] > 0.002, "That is the clean accuracy. Attack the test images first.")
    message = f"{values[-1]:.1%} is not what the model scores under FGSM on the whole test set."
    require(errors[0] <= 0.002, f"{message} Start each epoch's count afresh.")
    require(len(set(values)) > 1, "Every entry is the same. Measure after each epoch.")


@partial(check, by_aspect=True)
def iterative_attack(answer: Answer, model: Any, seed: int = 0) -> None:
    """Check `answer(model, input_image, input_label, epsilon)` against a trained model."""
    record, eps = rules.ten_classes(seed, SHAPE), EXTRA_CREDIT_EPS
    result = _attack(answer, record, record.x, record.y, eps)
    rules.judge_direction(result - record.x, record.gradient(record.x, record.y))
    x, y = rules.test_sample(seed)
    result = _attack(answer, model, x, y, eps)
    rules.require_valid(result, x, eps)
    left, after_fgsm = _accuracy(model, result, y), accuracy_under_pgd(model, eps, 1, seed)
    message = f"The model keeps {left:.1%}: go below 50%, and below {after_fgsm:.1%} under FGSM."
    message += " Is the gradient computed afresh at each step, and can the steps reach the edge?"
    require(left < min(0.5, after_fgsm - 0.003) or rules.so_far.get(), message)
