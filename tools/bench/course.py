"""Homework 2's training loop, and the grader on a class."""

import resource
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from tools.bench.timing import heading, once, row
from tools.book.templates import all_homework
from tools.grading import batch, samples
from tools.grading.reading import marks


def training_loop(rounds: int) -> None:
    import keras
    import tensorflow as tf

    from advhelpers.checks import hw2

    source = {marks(cell).grade_id: cell.source for cell in all_homework()[1].master().cells}
    notebook: dict[str, Any] = {}
    for name in ("given-imports", "fgsm-answer", "train-step-answer", "given-training-parts"):
        exec(source[name], notebook)

    def ours() -> Any:
        exec(source["training-answer"], notebook)
        return notebook["adv_model"]

    def common_recipe() -> Any:
        """Float64, batches of 32, and the attack run eagerly outside the compiled update."""
        keras.config.set_floatx("float64")
        keras.config.set_dtype_policy("float64")
        model, optimizer = notebook["new_model_and_optimizer"]()[0], keras.optimizers.Adam()
        optimizer.build(model.trainable_weights)

        @tf.function(autograph=False)
        def update(x: Any, y: Any) -> None:
            with tf.GradientTape() as tape:
                loss = keras.losses.SparseCategoricalCrossentropy()(y, model(x))
            optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)

        pairs = notebook["train_images"].astype("float64"), notebook["train_labels"]
        for x, y in tf.data.Dataset.from_tensor_slices(pairs).shuffle(10_000).batch(32).repeat(5):
            update(notebook["fgsm"](model, x, tf.one_hot(y, 10, dtype=x.dtype), 0.1), y)
        return model

    heading("Homework 2: five epochs of adversarial training", "", "Seconds", "Clean", "Under PGD")
    for name, train in {
        "**the master's loop**": ours,
        "float64, batch 32, eager attack": common_recipe,
    }.items():
        runs = []
        for seed in range(rounds):
            keras.utils.set_random_seed(seed)
            timing = once(train)
            accuracies = (hw2.accuracy_under_pgd(timing.result, 0.1, steps) for steps in (0, 20))
            runs.append([timing.seconds, *accuracies])
        seconds, clean, attacked = np.median(runs, axis=0)
        row([name, f"{seconds:.1f}", f"{clean:.1%}", f"{attacked:.1%}"])


def grader(count: int = 80) -> None:
    homework = all_homework()[0]
    solved, faults = samples.solved(homework), list(samples.FAULTS)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name, "class")
        folder.mkdir()
        expected = {}
        for number in range(count):
            own = faults[number % 80 // 6 :][:1] if number % 80 % 6 == 0 else []
            text = samples.with_faults(solved, *own)
            file = f"student{number}_{number}_9000_hw1.ipynb"
            is_corrupt = number % 80 == 79
            (folder / file).write_text(text[:900] if is_corrupt else text, "utf-8")
            expected[file] = 0 if is_corrupt else 85 - sum(samples.FAULTS[f][1] for f in own)
        timing = once(lambda: batch.grade(homework, folder, Path(name, "results")))
    right = sum(
        sum(r.result.points.values()) == expected[r.submission.file] for r in timing.result.rows
    )
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    heading("Grading homework 1", "Notebooks", "Marked as expected", "Seconds", "Grader's MB")
    row([count, right, f"{timing.seconds:.0f}", f"{memory:.0f}"])
