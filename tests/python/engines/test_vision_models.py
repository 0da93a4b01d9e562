"""Whole vision models on textures."""

import functools

import pytest
import torch
import vision_models
from helpers import WARM_UP_CALLS, check, clone_to, compiled, counted, skip_outside_ci

import torch_accel
from torch_accel.demo import assets

pytestmark = [pytest.mark.texture, pytest.mark.usefixtures("no_grad")]

PHOTOS = ["coffee.png", "chelsea.png", "astronaut.png", "rocket.jpg", "motorcycle_left.png"]
random_model = functools.cache(vision_models.with_random_weights)


def assert_one_partition(name, form, storage):
    model, x = random_model(name), torch.randn(2, 3, 67, 50)
    ours = compiled(form, clone_to("accel", model), x.to("accel"))
    counts = check(model, ours, "accel", x, warm_up=WARM_UP_CALLS)
    assert [counts[key] for key in ("fusion_groups", "pim_ops", "aten_ops")] == [1, 0, 0]
    assert (counts["image_launches"] > 0) == (storage == "image")


@pytest.mark.parametrize("form", ["scripted", "traced", "frozen"])
@pytest.mark.parametrize("name", vision_models.MODELS)
def test_each_form_is_one_partition(on_host, name, form):
    assert_one_partition(name, form, on_host)


@pytest.mark.parametrize("name", ["MobileNetV3", "SqueezeNet", "UNet"])
@pytest.mark.usefixtures("family")
def test_each_storage_and_family_runs_whole_models(storage, name):
    assert_one_partition(name, "frozen", storage)


@pytest.mark.parametrize("depth", [18, 50])
def test_pretrained_resnets_name_what_stock_names(depth):
    model = vision_models.MODELS[f"ResNet{depth}"]().eval()
    try:
        model.load_state_dict(assets.resnet_weights(depth))
        photos = torch.cat([assets.photo(name) for name in PHOTOS])
    except assets.UnavailableError as error:
        skip_outside_ci(str(error))
    want = model(photos)
    assert want.argmax(1).unique().numel() == len(PHOTOS)
    ours = compiled("frozen", model)
    for _ in range(WARM_UP_CALLS):
        ours(photos[:1])

    def run(**settings):
        with torch_accel.options(enable="1", placement="always", **settings):
            logits, counts = counted(lambda: torch.cat([ours(x) for x in photos.split(1)]))
        assert (counts["fusion_groups"], counts["aten_ops"]) == (len(PHOTOS), 0)
        return logits

    for storage in ("auto", "image", "buffer"):
        exact = run(storage=storage)
        torch.testing.assert_close(exact, want, rtol=1e-3, atol=1e-4)
        assert torch.equal(exact.topk(5).indices, want.topk(5).indices)
        if storage == "auto":
            continue
        rounded = run(storage=storage, precision="fp16")
        assert torch.equal(rounded.argmax(1), want.argmax(1))
        assert 1e-4 < (rounded - want).abs().max() < 0.2
