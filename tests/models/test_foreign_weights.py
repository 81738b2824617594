"""Weights from other libraries load into the ResNets as they are."""

import pytest
import torch
import torchvision

import robcaps
from tests.models.comparing import unsettled

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@pytest.mark.parametrize(("name", "side", "stem"), [("resnet18", 65, "auto"), ("resnet50", 32, "imagenet")])
def test_torchvision_weights_give_torchvision_scores(name, side, stem, tmp_path):
    theirs = unsettled(torchvision.models.get_model(name, num_classes=3)).float()
    torch.save(theirs.state_dict(), tmp_path / "weights.pth")
    images = torch.rand(3, 3, side, side)
    ours = robcaps.load_model(name, (images, torch.arange(3)), weights=tmp_path / "weights.pth", stem=stem)
    wanted = theirs(torchvision.transforms.Normalize(MEAN, STD)(images))
    torch.testing.assert_close(ours(images), wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.full_data
def test_the_published_resnet20_scores_its_published_accuracy(full_data):
    source = {"weights": full_data / "resnet20-cifar10.safetensors", "data_dir": full_data}
    model = robcaps.load_model("resnet20", "cifar10", **source)
    result = robcaps.evaluate(model, "cifar10", samples="all", data_dir=full_data)
    assert result.to_dict()["clean_accuracy"] == pytest.approx(0.9173, abs=1e-6)

    told = robcaps.load_model("resnet20", "cifar10", mean=MEAN, std=STD, **source)
    images = torch.rand(4, 3, 32, 32)
    assert torch.equal(told(images), model.cpu()(images))
