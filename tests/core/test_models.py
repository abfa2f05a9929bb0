import errno
import hashlib
import os
import subprocess
import sys

import pytest
import torch
from safetensors.torch import save

from advhelpers import images, models, plots
from advhelpers._files import downloads


def python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_no_weights_offline_gives_one_message(tmp_path):
    code = "from advhelpers import models; models.imagenet_classifier()"
    result = python(code, HF_HUB_CACHE=str(tmp_path), HF_HUB_OFFLINE="1")
    assert result.stderr.count("Traceback") == 1
    assert "Connect to the internet" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("in_shared_store", [False, True])
def test_damaged_weights_are_fetched_again(tmp_path, monkeypatch, in_shared_store):
    link, blob = tmp_path / "model.safetensors", tmp_path / hashlib.sha256(b"whole").hexdigest()
    link.symlink_to(blob)
    if in_shared_store:
        blob.symlink_to(tmp_path / ("b" * 64))
    blob.write_bytes(b"who")

    def download(*_, revision, force_download):
        assert force_download
        blob.write_bytes(b"whole")
        return str(link)

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, **__: str(link))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert downloads.fetch_weights("timm/any") == str(link)
    assert blob.read_bytes() == b"whole"


@pytest.mark.parametrize(
    ("name", "reason"),
    [("gcvit_xxtiny", "not on Hugging Face"), ("resmlp_12_224.fb_dino", "1,000 classes")],
)
def test_an_unusable_timm_model_is_refused(name, reason):
    with pytest.raises(ValueError, match=reason):
        models.imagenet_classifier(name)


def test_beside_a_gpu_no_layer_is_channels_last(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    model, seen = models.imagenet_classifier().to("meta"), []
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.register_forward_hook(lambda conv, inputs, _: seen.extend([conv.weight, *inputs]))
    model(torch.empty(1, 3, 299, 299, device="meta"))
    assert seen and all(t.stride() == torch.empty(t.shape, device="meta").stride() for t in seen)


@pytest.mark.parametrize("kept", [0, 20, -1])
def test_truncated_weights_are_noticed_without_a_link(tmp_path, monkeypatch, kept):
    file, whole = tmp_path / "model.safetensors", save({"weight": torch.ones(100)})
    file.write_bytes(whole[:kept])
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, **__: str(file))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: str(file))
    with pytest.raises(ConnectionError, match="damaged"):
        downloads.fetch_weights("timm/any")
    file.write_bytes(whole)
    assert downloads.fetch_weights("timm/any") == str(file)


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (OSError(errno.EROFS, os.strerror(errno.EROFS)), "Read-only"),
        (OSError(errno.EACCES, os.strerror(errno.EACCES)), "Permission denied"),
        (RuntimeError("IO Error: No space left on device (os error 28)"), "No space"),
    ],
)
def test_a_cache_that_cannot_be_written_is_not_blamed_on_the_network(monkeypatch, error, message):
    def download(*_, **__):
        raise error

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    with pytest.raises(OSError, match=f"cannot be saved in .*{message}.*HF_HUB_CACHE"):
        downloads.fetch_weights("timm/any")


def test_two_classes_with_one_name_stay_apart():
    x = torch.tensor([1.0, 0.5, 0.0]).view(1, 1, 1, 3)
    top = models.top_classes(torch.nn.Flatten(), x, ["crane", "dog", "crane"])
    assert list(top) == ["crane (0)", "dog", "crane (2)"]


@pytest.mark.parametrize("key", [int, str])
def test_id2label_gives_the_class_names(fashion_test, key):
    model, x = models.fashion_classifier(), fashion_test[0][:1]
    id2label = {key(k): f"item {k}" for k in reversed(range(10))}
    assert next(iter(models.top_classes(model, x, id2label))) == "item 9"
    assert plots.prediction_grid(x, [9], model(x), id2label).text == "1 of 1 correct"
    assert "✓ item 9" in plots.prediction_grid(x, [9], model(x), id2label)._repr_html_()


@pytest.mark.parametrize(("photo", "name"), images.PHOTOS.items())
def test_inception_gets_every_photo_right(inception, photo, name):
    assert models.top_classes(inception, images.load_image(images.photo_path(photo)))[name] > 0.7


def test_wrong_names_get_suggestions():
    with pytest.raises(ValueError, match="inception_v3"):
        models.imagenet_classifier("inceptionv3")
    with pytest.raises(ValueError, match="standard"):
        models.fashion_classifier("plain")
    with pytest.raises(ValueError, match="Did you mean ostrich"):
        models.imagenet_class("ostritch")


def test_every_class_is_found_by_its_name():
    names = models.imagenet_names()
    assert [models.imagenet_class(name) for name in names] == list(range(1000))
    assert {"Cardigan", "cardigan"} <= set(models.search_classes("cardigan"))
    assert models.imagenet_class(" Tiger Cat") == 282


@pytest.mark.parametrize(
    ("text", "first", "among"),
    [
        ("polar bear", "ice bear", []),
        (" Polar_Bears", "ice bear", []),
        ("bear", "ice bear", ["brown bear", "koala"]),
        ("dog", "Chihuahua", ["pug", "Labrador retriever", "cocker spaniel"]),
        ("cats", "tabby", ["Egyptian cat", "lion"]),
        ("car", "sports car", ["convertible"]),
        ("hippo", "hippopotamus", []),
    ],
)
def test_the_search_knows_synonyms_and_plain_words(text, first, among):
    found = models.search_classes(text)
    assert found[0] == first and set(among) <= set(found)


def test_a_synonym_names_a_class_unless_it_is_ambiguous():
    assert models.imagenet_class("Polar bear") == models.imagenet_class("ice bear")
    with pytest.raises(ValueError, match="Did you mean"):
        models.imagenet_class("CARDIGAN")


def test_the_books_weights_are_fetched_at_a_fixed_revision():
    for name in ("inception_v3", "resnet18", "mobilenetv3_large_100"):
        repository = f"timm/{models.PINNED_WEIGHTS[name]}"
        assert downloads.REVISIONS[repository] in downloads.fetch_weights(repository)
    assert set(downloads.REVISIONS) == {f"timm/{name}" for name in models.PINNED_WEIGHTS.values()}


def test_loading_a_model_leaves_the_callers_random_state():
    state = torch.get_rng_state()
    models.fashion_classifier()
    models.imagenet_classifier("resnet18")
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("modules", "absent"),
    [("data, forms, images, plots, stats, widgets", "torch"), ("attacks, models", "tensorflow")],
)
def test_neither_framework_imports_the_other(modules, absent):
    result = python(
        f"import sys; from advhelpers import {modules}; print({absent!r} in sys.modules)"
    )
    assert result.stdout.strip() == "False", result.stderr
