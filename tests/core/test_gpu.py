"""A model that has been moved to a GPU gives the verdicts that it gives on the CPU."""

import copy
import io
import subprocess
import sys

import pytest
import torch

from advhelpers import attacks, certify, images, models, training
from advhelpers.audit import audit

HAS_GPU = torch.cuda.is_available()
ON_A_GPU = pytest.mark.skipif(not HAS_GPU, reason="runs on the pretend device instead")
IMAGES_ANYWHERE = pytest.mark.parametrize("place", ["cpu", "cuda"])


@pytest.mark.skipif(HAS_GPU, reason="has a device")
def test_all_of_this_on_a_pretend_device():
    assert models.on_gpu(model := models.small_network()) is model and "forward" not in vars(model)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "pretend_gpu", __file__]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "passed, 1 skipped" in done.stdout, done.stdout


@ON_A_GPU
def test_on_gpu_lets_the_images_stay_on_the_cpu():
    plain, (x, y) = models.fashion_classifier("certified"), training.fashion_tensors("test", 50)
    model = models.on_gpu(copy.deepcopy(plain))
    assert not model[0].weight.is_cpu
    with pytest.raises(RuntimeError):
        model[0](x)
    with torch.no_grad():
        torch.testing.assert_close(model(x), plain(x), rtol=0, atol=0.05)
        assert not model(x.cuda()).is_cpu
    assert attacks.input_gradient(model, x, y).is_cpu
    assert torch.equal(certify.certified(model, x, y, 0.1), certify.certified(plain, x, y, 0.1))
    wrapped = torch.nn.Sequential(model, torch.nn.Linear(10, 10))  # a reader's own layer
    assert attacks.pgd(wrapped, x, y, 0.1).is_cpu
    torch.save(model.cpu(), file := io.BytesIO())
    file.seek(0)
    assert torch.equal(torch.load(file, weights_only=False)(x), model(x))


@ON_A_GPU
def test_training():
    model, (x, y) = models.on_gpu(models.small_network()), training.fashion_tensors("test", 500)
    training.fit(model, x, y, training.pgd_loss(0.05, steps=1), steps=40)
    assert models.predicts(model, x, y).float().mean() > 0.5


@ON_A_GPU
@pytest.mark.parametrize(("place", "norm", "eps"), [("cpu", "linf", 0.1), ("cuda", "l2", 0.2)])
def test_attacks_and_the_audit(place, norm, eps):
    model, (x, y) = models.fashion_classifier("robust"), training.fashion_tensors("test", 30)
    moved = copy.deepcopy(model).cuda()
    x_adv = attacks.pgd(
        moved, getattr(x, place)(), getattr(y, place)(), eps, norm=norm, stop_early=True
    )
    report = audit(moved, getattr(x, place)(), getattr(y, place)(), eps, norm=norm)
    on_cpu = models.predicts(model, attacks.pgd(model, x, y, eps, norm=norm), y).sum()
    assert x_adv.is_cpu == (place == "cpu")
    assert abs(models.predicts(model, x_adv.cpu(), y).sum() - on_cpu) <= 2
    assert report.robust.sum() <= on_cpu
    assert torch.equal(models.predicts(model, report.adversarial.cpu(), y), report.robust.cpu())


@ON_A_GPU
@IMAGES_ANYWHERE
def test_verdicts_are_in_full_precision(place):
    model, (x, y) = models.fashion_classifier("certified"), training.fashion_tensors("test", 1000)
    moved = copy.deepcopy(model).cuda()
    torch.testing.assert_close(
        models.logits(moved, getattr(x, place)()).cpu(), models.logits(model, x), rtol=0, atol=1e-4
    )
    proved = certify.certified(moved, getattr(x, place)(), y, 0.1).cpu()
    assert torch.equal(proved, certify.certified(model, x, y, 0.1))


@ON_A_GPU
@pytest.mark.parametrize("name", ["inception_v3", "resnet18", "mobilenetv3_large_100"])
def test_the_gradient_is_the_same(name):
    model, y = models.imagenet_classifier(name), torch.tensor([9])
    cat = images.load_image(images.photo_path("cat"))
    _, on_cpu = attacks.logits_and_gradient(model, cat, y)
    _, on_gpu = attacks.logits_and_gradient(models.on_gpu(model), cat, y)
    assert (on_cpu.sign() == on_gpu.sign()).float().mean() > 0.99


@ON_A_GPU
def test_a_cat_becomes_an_ostrich():
    model, ostrich = models.imagenet_classifier().cuda(), models.imagenet_class("ostrich")
    cat = images.load_image(images.photo_path("cat"))
    assert not torch.equal(attacks.fgsm(model, cat, ostrich, 4 / 255, targeted=True), cat)
    x_adv = attacks.pgd(model, cat, ostrich, 4 / 255, steps=20, targeted=True)
    assert next(iter(models.top_classes(model.cpu(), x_adv))) == "ostrich"
