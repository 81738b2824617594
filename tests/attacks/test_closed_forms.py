"""On a linear model the true robustness of each sample is known."""

import pytest
import torch

import robcaps
from tests.toys import boundary_distance, linear_problem

ATTACKS = ["fgsm", "bim", "mim", "pgd"]


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("attack", ATTACKS)
def test_each_sample_falls_at_the_first_budget_past_its_boundary(attack, norm):
    model, images, labels = linear_problem()
    distance = boundary_distance(model, images, norm)
    budgets = [float(f"{value:.3g}") for value in distance.quantile(torch.tensor([0.2, 0.5, 0.8]).double()).tolist()]
    result = robcaps.evaluate(model, (images, labels), attack, eps=budgets, norm=norm)
    for point in result.points:
        clear = (distance / point.eps - 1).abs() > 1e-3
        assert torch.equal(torch.from_numpy(result.records.survives(point.eps))[clear], (distance > point.eps)[clear])
    assert result.points[0].robust_accuracy > result.points[-1].robust_accuracy
    assert result.flags == []


@pytest.mark.parametrize("steps", [1, 2, 5, 100])
def test_the_default_step_reaches_any_budget(steps):
    model, images, labels = linear_problem()
    budget = float(boundary_distance(model, images, "linf").max()) * 1.01
    assert robcaps.attack(model, images, labels, "pgd", eps=budget, steps=steps).success.all()
    assert robcaps.attack(model, images, labels, "bim", eps=budget, steps=steps).success.all()


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("attack", ATTACKS)
@pytest.mark.parametrize("classes", [2, 3, 7])
def test_what_is_returned_is_allowed_and_honestly_labelled(attack, norm, classes):
    model, images, _ = linear_problem(classes=classes)
    images[:20] = images[:20].round()
    labels = model(images).argmax(1)
    labels[:3] = (labels[:3] + 1) % classes
    eps = 0.01 if norm == "linf" else 0.06
    found = robcaps.attack(model, images, labels, attack, eps=eps, norm=norm, restarts=2)
    size = (found.adversarial.double() - images).flatten(1).norm(float("inf") if norm == "linf" else 2, dim=1)
    assert size.max() <= eps + 2e-7
    assert 0 <= found.adversarial.min() <= found.adversarial.max() <= 1
    assert torch.equal(found.success, model(found.adversarial).argmax(1) != labels)
    assert torch.equal(found.distance.isfinite(), found.success)
    assert torch.allclose(found.distance[found.success], size[found.success], atol=1e-6)
    assert torch.equal(found.adversarial[:3], images[:3])
    assert 3 < found.success.sum() < len(images)


@pytest.mark.parametrize("objective", ["cross-entropy", "margin", "soft-margin"])
@pytest.mark.parametrize("attack", ATTACKS)
def test_a_targeted_attack_succeeds_only_on_its_target(attack, objective):
    model, images, labels = linear_problem(classes=6)
    targets = (labels + 2) % 6
    found = robcaps.attack(model, images, labels, attack, eps=0.025, targets=targets, objective=objective)
    predictions = model(found.adversarial).argmax(1)
    assert torch.equal(found.success, predictions == targets)
    assert found.success.any()
    assert not found.success.all()


def test_drawn_targets_are_other_classes_and_follow_the_seed():
    model, images, labels = linear_problem(classes=6)
    first, again, other = (
        robcaps.evaluate(model, (images, labels), "bim", eps=0.3, targeted=True, seed=seed).records
        for seed in (0, 0, 1)
    )
    assert (first.target != first.label).all()
    assert (first.target == again.target).all()
    assert (first.target != other.target).any()
    assert (first.fooled_as == first.target).all()


def test_a_cycle_ends_a_survivor_early():
    model, images, labels = linear_problem()
    result = robcaps.evaluate(model, (images, labels), "bim", eps=1e-5, steps=200)
    assert result.points[0].robust_accuracy == 1
    assert result.provenance["passes"]["gradient"] < 10 * len(images)


def test_huge_logits_do_not_hide_the_gradient():
    model, images, labels = linear_problem()
    distance = boundary_distance(model, images, "linf")
    model[1].weight *= 1e5
    model[1].bias *= 1e5
    assert torch.equal(robcaps.attack(model, images, labels, "pgd", eps=0.01).success, distance < 0.01)
