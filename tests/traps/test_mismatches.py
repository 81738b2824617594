"""A sound model with sound data that was not meant for it: the result is right, or says what to change."""

import dataclasses
import re
import shlex

import numpy
import pytest
import torch
from PIL import Image
from torch import nn
from torchvision import models, transforms

import robcaps
from robcaps_data_files import imagenet
from tests.cli.commands import in_one_line, robcaps_
from tests.datasets.writers import load, noise, picture, shades
from tests.toys import Apply, digits, linear_problem, trained_cnn

WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def some_digits(count=200):
    return tuple(tensor[:count] for tensor in digits())


def flag(result, name):
    return next((text for text in result.flags if text.startswith(name)), "")


def advised(text):
    """The options of the data set that a message says to set."""
    return {name: shlex.split(value)[0] for name, value in re.findall(r"--set dataset\.(\w+)=(\S+)", text)}


@pytest.fixture
def spelled_out(tmp_path):
    """Digits in folders named in words, which sort in another order than the numbers."""
    for number, (image, label) in enumerate(zip(*some_digits(80), strict=True)):
        picture(tmp_path / WORDS[label] / f"{number}.png", (image[0] * 255).round().byte().numpy())
    return tmp_path


def test_the_order_of_a_model_without_names_is_worked_out(spelled_out):
    text = flag(robcaps.evaluate(trained_cnn(), load(spelled_out, test_share=1)), "class-order")
    mended = robcaps.evaluate(trained_cnn(), load(spelled_out, test_share=1, **advised(text)))
    assert (mended.dataset["class_names"], mended.flags) == (list(WORDS), [])
    assert mended.clean_accuracy == robcaps.evaluate(trained_cnn(), some_digits(80)).clean_accuracy


def test_two_swapped_classes_are_noticed_far_above_chance(tmp_path):
    images, labels = some_digits()
    data = images, torch.tensor([0, 1, 2, 3, 4, 5, 6, 7, 9, 8])[labels]
    assert re.search(
        "label (8 for its class 9|9 for its class 8)", flag(robcaps.evaluate(trained_cnn(), data), "class")
    )
    saved = robcaps.export(data, tmp_path / "saved.npz", trained_cnn(), "fgsm", eps=0.1)
    assert saved.manifest["flags"][0].startswith("class-order")


@pytest.mark.parametrize("classes", [2, 3, 10, 200])
def test_a_weak_model_is_not_told_that_its_labels_or_pixels_are_wrong(classes):
    for _ in range(10):
        model, images, labels = linear_problem(150, classes)
        labels = torch.where(torch.rand(150) < torch.rand(()), labels, torch.randint(classes, (150,)))
        result = robcaps.evaluate(model, (images, labels))
        assert not flag(result, ("class-order", "input-form"))


def test_a_checkpoint_gives_its_own_order_and_size(spelled_out):
    model = robcaps.build_model("lenet", shape=(1, 32, 32), classes=10)
    model.card, options = dataclasses.replace(model.card, class_names=WORDS), {"test_share": 1}
    for message in ("built for images of 1×32×32", "another order"):
        with pytest.raises(robcaps.RobcapsError, match=message) as refusal:
            robcaps.evaluate(model, load(spelled_out, **options))
        options |= advised(str(refusal.value))
    assert sorted(robcaps.evaluate(model, load(spelled_out, **options)).records.label) == sorted(some_digits(80)[1])


def test_no_image_right_is_flagged_however_few():
    images, labels = some_digits(2)
    assert flag(robcaps.evaluate(trained_cnn(), (images, (labels + 1) % 10)), "near-chance")


@pytest.mark.parametrize(("mean", "std"), [(0.5, 0.5), (0.5, 0.087), (0, 1 / 255)])
def test_a_model_that_expects_normalised_images_is_told_so(mean, std):
    linear, *data = linear_problem(150, 10)
    model = Apply(linear, lambda net, images: net(images * std + mean))
    best = robcaps.evaluate(robcaps.wrap(model, mean=mean, std=std), data)
    unaware = robcaps.evaluate(model, data)
    assert (best.flags, unaware.clean_accuracy < 0.8) == ([], True)
    given = dict(re.findall(r"--(mean|std) ([-\d.,]*\d)", flag(unaware, "input-form")))
    assert robcaps.evaluate(robcaps.wrap(model, **given), data).clean_accuracy > best.clean_accuracy - 0.1


def test_a_model_that_is_normalised_twice_is_told_so():
    model, *data = linear_problem(100, 10)
    assert "--mean 0 --std 1" in flag(robcaps.evaluate(robcaps.wrap(model, mean=0.5, std=0.2), data), "input-form")


def test_channels_last_at_three_pixels_a_side_is_told_by_the_model():
    model, images = nn.Sequential(nn.Flatten(), nn.Linear(27, 10)), torch.rand(100, 3, 3, 3)
    model[1].bias.data = -model[1].weight.data.sum(1) / 2
    result = robcaps.evaluate(model, (images.permute(0, 2, 3, 1), model(images).argmax(1)))
    assert "permute(0, 3, 1, 2)" in flag(result, "input-form")


def test_a_published_network_without_its_normalisation_is_flagged():
    images = torch.rand(2, 3, 32, 32)
    like_timm = nn.Sequential(nn.Flatten(), nn.Linear(3072, 1000))
    like_timm.pretrained_cfg = {"mean": (0.5, 0.5, 0.5), "std": (0.25, 0.25, 0.25)}
    for model, mean in ((models.squeezenet1_1().eval(), "0.485,0.456,0.406"), (like_timm, "0.5,0.5,0.5")):
        data = images, model(images).argmax(1)
        assert f"--mean {mean}" in flag(robcaps.evaluate(model, data), "input-form")
        assert not flag(robcaps.evaluate(robcaps.wrap(model, mean=mean), data), "input-form")


SHADE_READER = """
import torch
class Net(torch.nn.Module):
    def forward(self, images):
        assert images.shape[1:] != (1, 224, 224)
        shade, scores = images.mean((1, 2, 3))[:, None], images.new_full((len(images), 1000), -99.0)
        scores[:, [281, 967, 812]] = -9 * (shade - torch.tensor([0.2, 0.5, 0.8])).abs()
        return scores
"""


@pytest.mark.parametrize(
    "names",
    [
        ("tabby", "espresso", "space shuttle"),
        ("n02123045", "n07920052", "n04266014"),
        ("Tabby_Cat", "967", "n04266014-space_shuttle"),
    ],
)
def test_an_imagenet_model_on_a_few_folders(names, tmp_path):
    for name, shade, size in zip(names, (51, 128, 204), ((30, 40), (300, 200), (64, 64)), strict=True):
        picture(tmp_path / "photos" / name / "1.png", numpy.full(size, shade, numpy.uint8))
    (tmp_path / "net.py").write_text(SHADE_READER)
    line = f"run --model {tmp_path}/net.py:Net --dataset {tmp_path}/photos"
    assert "dataset.test_share=1" in robcaps_(line).stderr
    refused = robcaps_(f"{line} --set dataset.test_share=1")
    assert (refused.exit_code, refused.stdout) == (2, "")
    assert re.search("scores 1,000 classes, the data names 3.*--set dataset.classes=imagenet", refused.stderr)
    mended = in_one_line(robcaps_(f"{line} --set dataset.classes=imagenet").stdout)
    assert re.search(r"Clean accuracy 100.00% .* on 3 images.*224×224", mended)


def test_imagenet_weights_for_a_built_in_model_name_the_fix(spelled_out):
    torch.save(robcaps.build_model("lenet", shape=(1, 28, 28), classes=1000).state_dict(), spelled_out / "net.pt")
    with pytest.raises(robcaps.RobcapsError, match=r"dataset\.classes=imagenet"):
        robcaps.load_model("lenet", spelled_out, weights=spelled_out / "net.pt")


def test_imagenets_classes_are_torchvisions():
    theirs = models.ResNet18_Weights.DEFAULT.meta["categories"]
    shared = {134, 264, 474, 517, 638, 639}  # crane, cardigan and maillot
    assert [imagenet.class_number(name, "") for n, name in enumerate(theirs) if n not in shared] == [
        number for number in range(1000) if number not in shared
    ]
    assert [imagenet.class_number(name, "") for name in imagenet.class_names()] == list(range(1000))


@pytest.mark.parametrize(
    ("name", "message"),
    [("crane", "n02012849.*n03126707"), ("cat", "'tiger cat'"), ("expresso", "'espresso'"), ("n00000001", "no class")],
)
def test_a_name_that_imagenet_lacks_or_shares_is_refused(name, message, tmp_path):
    for folder in (name, "tabby"):
        picture(tmp_path / folder / "1.png", 9)
    with pytest.raises(robcaps.RobcapsError, match=message):
        load(tmp_path, classes="imagenet")


@pytest.mark.parametrize(
    ("options", "shorter"), [({}, 256), ({"crop": 0.95, "interpolation": "bicubic"}, 235), ({"crop": 1}, 224)]
)
def test_photographs_are_resized_and_cropped_as_torchvision_does(options, shorter, tmp_path):
    sizes = ((375, 500), (333, 251), (100, 701), (224, 224))
    files = [picture(tmp_path / str(n) / "1.png", 64 + noise(*size, 3) // 2) for n, size in enumerate(sizes)]
    resize = transforms.Resize(shorter, transforms.InterpolationMode(options.get("interpolation", "bilinear")))
    theirs = transforms.Compose([resize, transforms.CenterCrop(224), transforms.PILToTensor()])
    expected = torch.stack([theirs(Image.open(file)) for file in files])
    assert (load(tmp_path, classes="imagenet", **options).images.int() - expected).abs().max() <= 2


def test_images_that_have_imagenets_form_are_not_cropped_again(tmp_path):
    numpy.savez(tmp_path / "ready.npz", images=(pixels := noise(2, 224, 224, 3)), labels=[281, 967])
    assert numpy.array_equal(load(tmp_path / "ready.npz", classes="imagenet").images.permute(0, 2, 3, 1), pixels)
    assert numpy.array_equal(
        load(tmp_path / "ready.npz", size=112, crop=0.5, test_share=1).images[0, 0], pixels[0, 56:168, 56:168, 0]
    )


def test_the_classes_may_be_listed_in_a_file(tmp_path):
    for shade, name in enumerate(("ant", "bee, wild")):
        picture(tmp_path / "photos" / name / "1.png", shade)
    (tmp_path / "classes.txt").write_text("cat\nbee, wild\nant\n")
    assert shades(load(tmp_path / "photos", test_share=1, classes=str(tmp_path / "classes.txt"))) == {0: 2, 1: 1}
