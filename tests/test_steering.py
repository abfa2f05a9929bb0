"""The fast copies that choose an attack's steps agree with the models that they stand for."""

import copy
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from wrappers import Wrapped

from advhelpers import _steering, attacks, models
from advhelpers._packed import PackedConv
from advhelpers.attacks import steering

IMAGENET = pytest.mark.parametrize("name", ["inception_v3", "resnet18", "resnet50"])


@pytest.fixture
def without_bfloat16(monkeypatch):
    monkeypatch.setattr(_steering, "has_bfloat16", lambda: False)


@IMAGENET
def test_the_steering_copy_agrees_with_its_model_and_follows_edits(name, cat):
    model = models.imagenet_classifier(name)
    for _ in range(2):
        exact, rough = models.logits(model, cat), models.logits(steering(model), cat)
        assert steering(model) is not model
        assert (exact - rough).abs().max() < 0.06 * exact.abs().max()
        model.network.get_classifier().weight.data.neg_()
    model.network.register_forward_hook(lambda *_: None)
    assert steering(model) is model


@given(
    st.integers(1, 3),
    st.integers(1, 6),
    st.integers(0, 3),
    st.tuples(st.integers(12, 17), st.integers(12, 17)),
    st.sampled_from([1, 3]),
)
def test_a_rearranged_network_has_the_same_logits_and_gradient(stride, side, pad, size, channels):
    torch.manual_seed(0)
    x, y = torch.rand(3, channels, *size), torch.arange(3)
    body = nn.Sequential(
        *(nn.Conv2d(channels, 5, 4, 2, 1), nn.ReLU(inplace=True)),
        *(nn.Conv2d(5, 4, side, stride, pad, bias=False), nn.Flatten()),
    )
    model = nn.Sequential(*body, nn.Linear(body(x).shape[1], 7), nn.Dropout(), nn.Linear(7, 3))
    fast = steering(model, precise=True)
    assert fast is not model
    torch.testing.assert_close(*(attacks.logits_and_gradient(m, x, y) for m in (model, fast)))
    assert all(layer.training for layer in model)


@pytest.mark.parametrize(
    ("name", "eps", "norm"),
    [("standard", 0.004, "linf"), ("standard", 0.3, "l2"), ("robust", 0.1, "linf")],
)
def test_steering_costs_no_successes(fashion_test, name, eps, norm):
    model, (x, y) = models.fashion_classifier(name), (part[:300] for part in fashion_test)
    unsteered = Wrapped(model)
    assert steering(model) is not model and steering(unsteered) is unsteered
    fast, exact = (
        int(models.predicts(model, attacks.pgd(m, x, y, eps, norm=norm), y).sum())
        for m in (model, unsteered)
    )
    assert fast <= exact + 2 < models.predicts(model, x, y).sum()


def test_a_changed_layer_is_not_rearranged():
    hooked, patched = models.small_network(), models.small_network()
    hooked[2].register_forward_hook(lambda *_: None)
    patched[4].forward = lambda x: x.flip(1).flatten(1)
    assert steering(hooked) is hooked and steering(patched) is patched


@IMAGENET
def test_a_folded_network_has_the_same_gradient(name, cat, without_bfloat16):
    model = models.imagenet_classifier(name)
    for x in (cat, cat[..., 9:, :250], torch.cat([cat, cat.flip(3)])):
        y = torch.full((len(x),), 285)
        exact, fast = (attacks.logits_and_gradient(m, x, y) for m in (model, steering(model)))
        torch.testing.assert_close(fast[0], exact[0], rtol=0, atol=1e-3)
        assert (fast[1] - exact[1]).norm() < 0.02 * exact[1].norm()
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in steering(model).modules())


def test_swapping_two_classes_renews_the_copy(cat):
    model = models.imagenet_classifier("resnet18")
    before, last = int(steering(model)(cat).argmax()), model.network.fc
    for tensor in (last.weight.data, last.bias.data):
        tensor[[0, before]] = tensor[[before, 0]]
    assert steering(model)(cat).argmax() == 0


def test_changing_a_layers_setting_renews_the_copy(cat, without_bfloat16):
    model = models.imagenet_classifier("resnet18")
    steering(model)(cat)
    model.network.conv1.stride = (3, 3)
    torch.testing.assert_close(steering(model)(cat), models.logits(model, cat), rtol=0, atol=1e-3)


def test_a_model_with_a_new_kind_of_layer_steers_itself():
    model = models.imagenet_classifier("resnet18")
    model.network.act1 = nn.GELU()
    assert steering(model) is model


def test_a_copy_in_use_can_be_copied_saved_and_converted(cat, without_bfloat16):
    guide = steering(models.imagenet_classifier("resnet18"))
    logits = guide(cat)
    for twin in (copy.deepcopy(guide), pickle.loads(pickle.dumps(guide))):
        assert torch.equal(twin(cat), logits)
    torch.testing.assert_close(guide.double()(cat.double()).float(), logits, rtol=0, atol=1e-3)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@given(pairs(1, 4), pairs(1, 3), pairs(0, 2), pairs(1, 2), st.sampled_from([1, 2]), st.booleans())
def test_a_packed_convolution_is_the_same_convolution(kernel, stride, pad, dilation, groups, relu):
    torch.manual_seed(0)
    conv = nn.Conv2d(4, 6, kernel, stride, pad, dilation, groups).requires_grad_(False)
    packed, plain = PackedConv(conv, relu), nn.Sequential(conv, *[nn.ReLU()] * relu)
    for size in ((9, 10), (9, 10), (11, 8)):
        x = torch.rand(1, 4, *size, requires_grad=True)
        slope = torch.randn_like(plain(x))
        torch.testing.assert_close(packed(x), plain(x))
        torch.testing.assert_close(*(torch.autograd.grad(m(x), x, slope) for m in (packed, plain)))
        conv.weight.neg_()


@pytest.mark.parametrize(
    "padding", [{"padding": "same"}, {"padding": 1, "padding_mode": "reflect"}]
)
def test_other_kinds_of_padding_are_kept(padding):
    conv, x = nn.Conv2d(2, 3, 3, **padding).requires_grad_(False), torch.rand(1, 2, 5, 5)
    assert torch.equal(PackedConv(conv, relu=False)(x), conv(x))


def test_a_copy_first_used_without_gradients_still_steers(cat):
    model = models.imagenet_classifier("resnet18")
    with torch.inference_mode():
        label = steering(model)(cat).argmax(dim=1)
    assert not models.predicts(model, attacks.pgd(model, cat, label, 4 / 255), label)


@given(pairs(1, 5), pairs(0, 2), st.booleans())
def test_a_grey_first_layer_has_the_same_gradient(kernel, pad, keeps_size):
    torch.manual_seed(0)
    pad = (kernel[0] // 2, kernel[1] // 2) if keeps_size else pad
    x, y = torch.rand(3, 1, 10, 12), torch.arange(3)
    body = nn.Sequential(
        nn.Conv2d(1, 20, kernel, padding=pad), nn.ReLU(), nn.Conv2d(20, 4, 4, 2, 1), nn.Flatten()
    )
    model = nn.Sequential(*body, nn.Linear(body(x).shape[1], 3))
    fast = steering(model, precise=True)
    assert fast is not model
    torch.testing.assert_close(*(attacks.logits_and_gradient(m, x, y) for m in (model, fast)))


@pytest.mark.parametrize("rounded", [False, True])
@pytest.mark.parametrize("targeted", [False, True])
def test_stop_early_stops_only_where_the_model_is_fooled(
    fashion_test, monkeypatch, rounded, targeted
):
    monkeypatch.setattr(_steering, "has_bfloat16", lambda: rounded)
    model, (x, y) = models.fashion_classifier("standard"), (part[:200] for part in fashion_test)
    y, path = attacks.random_targets(y, 10) if targeted else y, []
    options = {"steps": 8, "targeted": targeted, "stop_early": True, "on_step": path.append}
    x_adv = attacks.pgd(model, x, y, 0.03, **options)
    stopped = (x_adv == path[-2]).flatten(1).all(dim=1)
    assert 10 < stopped.sum() < len(x)
    assert (models.predicts(model, x_adv, y) == targeted)[stopped].all()


def test_the_model_decides_unless_an_exact_copy_has_a_clear_lead():
    model, x, y = nn.Flatten(), torch.tensor([0.9, 0.8]).expand(3, 1, 1, 2), torch.zeros(3).long()
    hint = torch.tensor([[5, 6], [5, 5.0001], [6, 5]])
    exact, rounded = nn.Linear(1, 1), nn.Linear(1, 1).bfloat16()
    assert attacks.fooled(model, x, y, False, hint, exact).tolist() == [True, False, False]
    for guide in (None, model, rounded):
        assert not attacks.fooled(model, x, y, False, hint, guide).any()


def test_no_backward_pass_follows_the_last_success(fashion_test):
    model, (x, y) = models.fashion_classifier("standard"), (part[:5] for part in fashion_test)
    passes, path = [], []
    model[-1].register_full_backward_hook(lambda *_: passes.append(1))
    attacks.pgd(model, x, y, 0.1, steps=20, stop_early=True, on_step=path.append)
    assert 0 < len(passes) == len(path) < 20
