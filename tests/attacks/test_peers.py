"""torchattacks as the oracle."""

import pytest
import torch

import robcaps
from tests.toys import Apply, digits, trained_cnn

torchattacks = pytest.importorskip("torchattacks")

EPS = 0.1


def peer(name, model, steps, step_size):
    if name == "fgsm":
        return torchattacks.FGSM(model, EPS)
    kind = {"bim": torchattacks.BIM, "mim": torchattacks.MIFGSM, "pgd": torchattacks.PGD}[name]
    return kind(model, EPS, step_size, steps)


@pytest.mark.parametrize("targeted", [False, True])
@pytest.mark.parametrize(
    ("name", "steps"), [("fgsm", 1), *((name, n) for name in ("bim", "mim") for n in (1, 2, 5, 10))]
)
def test_iterates_match_step_for_step(name, steps, targeted):
    model, (images, labels) = trained_cnn(), (tensor[:64] for tensor in digits())
    targets = (labels + 1) % 10 if targeted else None
    theirs = peer(name, model, steps, 0.02)
    if targeted:
        theirs.set_mode_targeted_by_label(quiet=True)
    options = {} if name == "fgsm" else {"steps": steps, "step_size": 0.02}
    ours = robcaps.attack(
        model, images, labels, name, eps=EPS, targets=targets, early_stop=False, precision="float32", **options
    )
    torch.testing.assert_close(ours.adversarial, theirs(images, targets if targeted else labels), rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", ["fgsm", "bim", "mim", "pgd"])
def test_defaults_leave_no_more_survivors(name):
    model, (images, labels) = trained_cnn(), digits()
    ours = robcaps.evaluate(model, (images, labels), name, eps=EPS)
    adversarial = peer(name, model, ours.attack["steps"], ours.attack["step_sizes"][0])(images, labels)
    theirs = ((model(adversarial).argmax(1) == labels) & (model(images).argmax(1) == labels)).float().mean()
    assert 0.2 < theirs < 0.9
    assert ours.points[0].robust_accuracy <= theirs + 0.005


def test_l2_steps_match():
    model, (images, labels) = trained_cnn(), (tensor[:64] for tensor in digits())
    # The peer pads a gradient's norm, which shortens its steps on confident samples.
    cool = Apply(model, lambda model, images: model(images) / 10).eval()
    theirs = torchattacks.PGDL2(cool, 1.0, 0.3, 2, random_start=False)(images, labels)
    ours = robcaps.attack(cool, images, labels, "bim", eps=1.0, norm="l2", steps=2, step_size=0.3, early_stop=False)
    assert (ours.adversarial - theirs).flatten(1).norm(dim=1).median() < 1e-4
