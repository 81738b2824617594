import pytest
import robcaps
import torch
from robcaps.testing import contract_checks

foolbox, torchattacks = pytest.importorskip("foolbox"), pytest.importorskip("torchattacks")


# A toolkit's random start depends on the batch, which the contract forbids.
CHECKS = [
    check
    for name, steps in (("foolbox", 50), ("torchattacks", 12))
    for check in contract_checks("attack", name, steps=steps, arguments="random_start=False")
]


@pytest.mark.parametrize("check", CHECKS, ids=str)
def test_contract(check):
    assert check() is None


def linear_problem(norm="linf"):
    """A model of two classes, and each image's distance from its boundary in closed form."""
    torch.manual_seed(0)
    layer, images = torch.nn.Linear(48, 2).requires_grad_(False), 0.35 + 0.3 * torch.rand(40, 3, 4, 4)
    layer.bias.copy_(-layer.weight.sum(1) / 2)
    model = torch.nn.Sequential(torch.nn.Flatten(), layer).eval()
    distance = model(images).diff()[:, 0].abs() / layer.weight.diff(dim=0).norm(1 if norm == "linf" else 2)
    return model, images, model(images).argmax(1), distance


@pytest.mark.parametrize(("norm", "budgets"), [("linf", [0.005, 0.01, 0.02]), ("l2", [0.03, 0.06, 0.12])])
@pytest.mark.parametrize("name", ["foolbox", "torchattacks"])
def test_a_sweep_matches_the_closed_form(name, norm, budgets):
    model, images, labels, distance = linear_problem(norm)
    options = {"norm": norm, "steps": 50, "arguments": "random_start=False"}
    result = robcaps.evaluate(model, (images, labels), name, eps=budgets, batch_size=16, **options)
    for eps in budgets:
        assert result.records.survives(eps).tolist() == (distance > eps).tolist()
    assert 0 < result.points[-1].robust_accuracy < result.points[0].robust_accuracy < 1
    assert result.flags == []


@pytest.mark.parametrize("name", ["foolbox", "torchattacks"])
def test_too_few_steps_are_flagged(name):
    model, images, labels, _ = linear_problem()
    assert robcaps.evaluate(model, (images, labels), name, eps=0.1, steps=3).flags[0].startswith("short-reach")


def test_the_images_are_the_toolkits_own():
    _, images, _, _ = linear_problem()
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 2), torch.nn.Tanh(), torch.nn.Flatten(), torch.nn.Linear(72, 5))
    labels = model.eval()(images).argmax(1)
    ours = robcaps.attack(model, images, labels, "torchattacks", method="mifgsm", eps=0.07, arguments="alpha=2/255")
    torch.testing.assert_close(ours.adversarial, torchattacks.MIFGSM(model, 0.07, 2 / 255)(images, labels))
    ours = robcaps.attack(model, images, labels, "foolbox", method="LinfBasicIterativeAttack", eps=0.05)
    theirs = foolbox.attacks.LinfBasicIterativeAttack()(
        foolbox.PyTorchModel(model, (0, 1), "cpu"), images, labels, epsilons=0.05
    )
    torch.testing.assert_close(ours.adversarial, theirs[1])
    assert torch.equal(ours.success, theirs[2])


@pytest.mark.parametrize(("name", "method"), [("foolbox", "L2DeepFoolAttack"), ("torchattacks", "DeepFool")])
def test_a_minimiser_gives_distances(name, method):
    model, images, labels, distance = linear_problem("l2")
    found = robcaps.attack(model, images, labels, name, method=method, norm="l2")
    torch.testing.assert_close(found.distance.float(), 1.02 * distance, atol=2e-4, rtol=0.01)


def test_an_attack_that_drops_fooled_samples_from_its_batch():
    model, images, labels, distance = linear_problem()
    found = robcaps.attack(model, images, labels, "torchattacks", method="APGD", eps=0.01)
    assert found.success.tolist() == (distance < 0.01).tolist()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("foolbox", {"method": "nothing"}, "Choose from: .*LinfPGD"),
        ("foolbox", {"method": "L2PGD"}, "Set norm=l2"),
        ("foolbox", {"method": "L1FMNAttack"}, "Choose an L∞ or L2 attack"),
        ("foolbox", {"method": "FGSM", "steps": 3}, "takes no 'steps'"),
        ("foolbox", {"method": "FGSM", "targeted": True}, "cannot do this"),
        ("foolbox", {"method": "LinfDeepFoolAttack", "targeted": True}, "cannot be targeted"),
        ("torchattacks", {"method": "CW"}, "Set norm=l2"),
        ("torchattacks", {"method": "OnePixel"}, "Choose an L∞ or L2 attack"),
        ("torchattacks", {"method": "APGD", "targeted": True}, "cannot be targeted"),
        ("torchattacks", {"arguments": "eps=1"}, "takes no 'eps'"),
    ],
)
def test_what_cannot_be_meant_is_refused(name, options, message):
    with pytest.raises(robcaps.RobcapsError, match=message):
        robcaps.attack(*linear_problem()[:3], name, eps=0.1, **options)
