import pytest
import torch

import robcaps
from robcaps_attack_gradient.dlr import LogitRatio
from robcaps_attack_square.moves import _bump
from tests.toys import Apply, boundary_distance, digits, linear_problem, trained_cnn

NORMS = [("linf", "Linf", 0.08), ("l2", "L2", 1.0)]


@pytest.fixture
def reference():
    return pytest.importorskip("pyautoattack")


@pytest.mark.parametrize(("norm", "their_norm", "eps"), NORMS)
@pytest.mark.parametrize(("objective", "loss"), [("cross-entropy", "ce"), ("dlr", "dlr")])
def test_apgd_takes_the_reference_steps(reference, norm, their_norm, eps, objective, loss):
    """From one start, both visit the same points, through several halvings of the step."""
    images, labels = (tensor[::50] for tensor in digits())
    visited = []
    model = Apply(trained_cnn(), lambda model, images: visited.append(images.clone()) or model(images))
    theirs = reference.autopgd_base.APGDAttack(model, n_iter=30, norm=their_norm, eps=eps, loss=loss, device="cpu")
    theirs.init_hyperparam(images)
    theirs.attack_single_run(images, labels, x_init=images)
    their_last = visited[-1]
    options = {"objective": objective, "random_start": False, "early_stop": False, "precision": "float32"}
    visited.clear()
    robcaps.attack(model, images, labels, "apgd", eps=eps, norm=norm, steps=30, **options)
    our_last = [batch for batch in visited if len(batch) == len(images) and batch.requires_grad][30]
    # Rounding flips a sign here and there, and those samples then part ways.
    assert ((our_last - their_last).flatten(1).abs().amax(1) < 1e-3).float().mean() >= 0.7


def test_dlr_ignores_the_scale_and_offset_of_scores():
    scores, labels = torch.randn(20, 6, dtype=torch.float64), torch.randint(6, (20,))
    for targets in (None, (labels + 1) % 6):
        torch.testing.assert_close(LogitRatio()(scores, labels, targets), LogitRatio()(7 * scores - 3, labels, targets))


@pytest.mark.parametrize("name", ["apgd", "apgd-t", "auto"])
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_a_linear_model_falls_exactly_within_its_closed_form_distance(name, norm):
    model, images, labels = linear_problem()
    distance = boundary_distance(model, images, norm)
    eps = float(distance.sort().values[29:31].mean())
    assert torch.equal(robcaps.attack(model, images, labels, name, eps=eps, norm=norm).success, distance < eps)


def test_rivals_find_the_class_that_is_nearest_and_not_the_one_that_scores_next():
    layer = torch.nn.Linear(2, 3).requires_grad_(False)
    layer.weight.copy_(torch.tensor([[0.0, 0.0], [-1.0, 0.0], [100.0, 100.0]]))
    layer.bias.copy_(torch.tensor([0.0, 0.0, -118.0]))
    model, image, label = (
        torch.nn.Sequential(torch.nn.Flatten(), layer),
        torch.full((1, 1, 1, 2), 0.5),
        torch.tensor([0]),
    )
    options = {"eps": 0.1, "objective": "margin", "random_start": False}
    assert not robcaps.attack(model, image, label, "apgd", **options).success
    assert robcaps.attack(model, image, label, "apgd-t", **options).prediction == 2
    assert robcaps.attack(model, image, label, "auto", eps=0.1).prediction == 2


@pytest.mark.parametrize(("norm", "their_norm", "eps"), [("linf", "Linf", 0.15), ("l2", "L2", 2.5)])
def test_square_is_as_strong_as_the_reference(reference, asked, norm, their_norm, eps):
    model, (images, labels) = trained_cnn(), (tensor[::5] for tensor in digits())
    theirs = reference.square.SquareAttack(model, their_norm, 300, eps, seed=0, resc_schedule=True, device="cpu")
    their_survivors = int((model(theirs.perturb(images, labels)).argmax(1) == labels).sum())
    ours = robcaps.evaluate(model, (images, labels), "square", eps=eps, norm=norm, queries=300)
    assert 20 < their_survivors < 170
    assert ours.records.survives(eps).sum() <= their_survivors + 8
    assert "gradient" not in ours.provenance["passes"]
    assert sum(asked) == ours.records.notes["queries"][ours.records.correct].sum()
    assert (
        ours.records.notes["queries"][ours.records.survives(eps)].tolist() == [300] * ours.records.survives(eps).sum()
    )


@pytest.mark.parametrize("side", [3, 5, 8, 11])
def test_the_l2_bump_is_the_published_one(reference, side):
    theirs = reference.square.SquareAttack(None, "L2", eps=1.0, device="cpu").eta(side)
    assert min((_bump(side) - form).abs().max() for form in (theirs, theirs.T)) < 1e-6
