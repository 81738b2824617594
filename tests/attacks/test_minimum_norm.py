import functools
import math

import numpy
import pytest
import torch
from torch import nn

import robcaps
from robcaps_attack_minimum_norm import linearised
from robcaps_core.evaluation.pacing import is_time_to_look
from tests.toys import Apply, digits, linear_problem, trained_cnn

NAMES = ["cw", "deepfool", "ddn", "fmn"]
every_name = pytest.mark.parametrize("name", NAMES)
every_form = pytest.mark.parametrize(
    ("name", "norm"), [(name, "l2") for name in NAMES] + [("deepfool", "linf"), ("fmn", "linf")]
)


def nearest_boundary(model, images, labels, norm="l2", confidence=0.0):
    """The closed form for a linear model, away from 0 and 1: the least score gap over the weights' dual norm."""
    scores, weight = model(images).double(), model[1].weight.double()
    gaps = scores.gather(1, labels[:, None]) - scores + confidence
    slopes = (weight[labels, None] - weight).norm(1 if norm == "linf" else 2, dim=2)
    return (gaps / slopes).scatter(1, labels[:, None], math.inf).amin(1)


def assert_close_above(found, truth, share):
    assert found.success.all()
    assert (found.distance >= truth * (1 - 1e-3) - 1e-6).all()
    assert (found.distance <= truth * (1 + share) + 1e-6).all()


def some_digits(count=24):
    images, labels = (item[::25] for item in digits())
    correct = trained_cnn()(images).argmax(1) == labels
    return images[correct][:count], labels[correct][:count]


@functools.cache
def distances_on_digits(name, norm="l2"):
    return robcaps.attack(trained_cnn(), *some_digits(), name, norm=norm, precision="float32").distance


@pytest.fixture(scope="module")
def capsules():
    return robcaps.build_model("shallowcaps", shape=(1, 20, 20), classes=3, filters=8, seed=0).eval()


@every_form
@pytest.mark.parametrize("classes", [2, 3, 10])
def test_every_sample_reaches_the_closed_form(name, norm, classes):
    model, images, labels = linear_problem(classes=classes)
    found = robcaps.attack(model, images, labels, name, norm=norm)
    assert_close_above(found, nearest_boundary(model, images, labels, norm), 0.01)
    assert (model(found.adversarial).argmax(1) != labels).all()


@every_form
def test_the_published_constants_reach_the_closed_form(name, norm):
    model, images, labels = linear_problem(20)
    options = {"steps": 100, "searches": 6, "c": 0.1} if name == "cw" else {"steps": 250}
    found = robcaps.attack(model, images, labels, name, norm=norm, adaptive=False, **options)
    assert found.success.all()
    assert (found.distance / nearest_boundary(model, images, labels, norm)).quantile(0.75) < 1.05


@pytest.mark.parametrize("name", ["cw", "ddn", "fmn"])
def test_the_optimiser_improves_on_its_start_where_the_boundary_is_curved(name):
    """Inside an ellipsoid, the nearest point of the surface follows from a Lagrange multiplier."""
    weights = torch.logspace(0, 1.3, 12).view(1, 3, 4)

    def scores(_, images):
        return torch.stack([torch.ones(len(images)), (weights * (images - 0.5) ** 2).sum((1, 2, 3))], 1)

    offsets = 0.05 * (1 + 0.2 * torch.rand(8, 1, 3, 4)) / weights
    multipliers = (1 - torch.logspace(0, -4, 20_000).double()).view(-1, 1, 1, 1, 1) / weights.max()
    points = offsets / (1 - multipliers * weights)
    first_outside = ((weights * points**2).sum((2, 3, 4)) > 1).int().argmax(0)
    truth = (points[first_outside, range(8)] - offsets).flatten(1).norm(dim=1)
    problem = robcaps.wrap(Apply(None, scores), scores="logits"), 0.5 + offsets, torch.zeros(8, dtype=torch.long)
    assert_close_above(robcaps.attack(*problem, name, early_stop=False), truth, 0.05)
    unrefined = robcaps.attack(*problem, name, steps=1, **({"searches": 1} if name == "cw" else {}))
    assert (unrefined.distance > 1.05 * truth).all()


@every_form
def test_black_and_white_pixels_and_negative_scores(name, norm):
    model, _, _ = linear_problem()
    images = torch.randint(2, (30, 3, 4, 4)).float()
    scores = model(images).double()
    labels = scores.argmax(1)
    # Only pixels whose gradient points into the range can move, and none of them reaches the other end here.
    towards = (model[1].weight[1 - labels] - model[1].weight[labels]).double()
    free = towards * ((towards > 0) == (images.flatten(1) == 0))
    truth = (scores[:, 0] - scores[:, 1]).abs() / free.norm(1 if norm == "linf" else 2, dim=1)
    shifted = Apply(model, lambda model, x: model(x) - 100)
    assert_close_above(robcaps.attack(shifted, images, labels, name, norm=norm), truth, 0.02)


def test_cw_in_tanh_space_moves_black_and_white_pixels():
    model, _, _ = linear_problem()
    images = torch.randint(2, (10, 3, 4, 4)).float()
    options = {"adaptive": False, "steps": 100, "searches": 3, "c": 1, "step_size": 0.3}
    assert robcaps.attack(model, images, model(images).argmax(1), "cw", **options).success.all()


@every_name
@pytest.mark.parametrize(
    ("disguise", "objective"),
    [(lambda z: z * 1000, "auto"), (lambda z: z.softmax(1), "auto"), (lambda z: z / 1000 - 0.02, "margin")],
    ids=["huge", "softmax", "tiny"],
)
def test_the_scale_of_the_scores_does_not_matter(name, disguise, objective):
    model = Apply(trained_cnn(), lambda model, x: disguise(model(x)))
    found = robcaps.attack(model, *some_digits(), name, objective=objective, precision="float32")
    assert found.success.all()
    assert (found.distance / distances_on_digits(name)).median() == pytest.approx(1, abs=0.02)


@every_form
def test_no_worse_than_foolbox_with_more_passes(name, norm):
    foolbox = pytest.importorskip("foolbox")
    peer = {
        ("cw", "l2"): foolbox.attacks.L2CarliniWagnerAttack(3, 50, 0.5, initial_const=1, abort_early=False),
        ("deepfool", "l2"): foolbox.attacks.L2DeepFoolAttack(),
        ("deepfool", "linf"): foolbox.attacks.LinfDeepFoolAttack(),
        ("ddn", "l2"): foolbox.attacks.DDNAttack(steps=60),
        ("fmn", "l2"): foolbox.attacks.DDNAttack(steps=60),  # its L2 FMN does not project
        ("fmn", "linf"): foolbox.attacks.LInfFMNAttack(steps=60, max_stepsize=10),
    }[name, norm]
    images, labels = some_digits()
    theirs = peer.run(foolbox.PyTorchModel(trained_cnn(), (0, 1), "cpu"), images, labels)
    distances = (theirs - images).flatten(1).norm(math.inf if norm == "linf" else 2, dim=1)
    fooled = trained_cnn()(theirs).argmax(1) != labels
    assert (distances_on_digits(name, norm) / distances)[fooled].median() < 1.02


@pytest.mark.parametrize("name", ["cw", "ddn", "fmn"])
def test_the_published_form_visits_the_points_that_foolbox_does(name):
    foolbox = pytest.importorskip("foolbox")
    peer, options = {
        "cw": (
            foolbox.attacks.L2CarliniWagnerAttack(2, 9, initial_const=0.5, abort_early=False),
            {"searches": 2, "c": 0.5},
        ),
        "ddn": (foolbox.attacks.DDNAttack(steps=9), {}),
        "fmn": (foolbox.attacks.LInfFMNAttack(steps=9, max_stepsize=10), {"norm": "linf"}),
    }[name]
    images, labels = some_digits(4)
    images, visited = 0.1 + 0.8 * images, []
    model = Apply(trained_cnn(), lambda model, x: (x.requires_grad and visited.append(x.detach().clone()), model(x))[1])
    peer.run(foolbox.PyTorchModel(model.eval(), (0, 1), "cpu"), images, labels)
    theirs = torch.stack(visited)
    visited.clear()
    robcaps.attack(model, images, labels, name, adaptive=False, early_stop=False, steps=9, **options)
    assert (theirs[-1] - images).abs().max() > 0.01
    assert ((torch.stack(visited) - theirs).abs() < 1e-3).float().mean() > 0.99


@every_form
@pytest.mark.parametrize("early_stop", [True, False])
def test_targets_are_reached(name, norm, early_stop):
    images, labels = some_digits(6)
    targets = (labels + 3) % 10
    found = robcaps.attack(trained_cnn(), images, labels, name, norm=norm, targets=targets, early_stop=early_stop)
    assert trained_cnn()(found.adversarial).argmax(1).tolist() == targets.tolist()
    nearer = torch.lerp(images, found.adversarial, 0.97)
    assert (trained_cnn()(nearer).argmax(1) != targets).all()


@pytest.mark.parametrize("softmax", [False, True])
def test_confidence_is_reached_at_the_least_cost(softmax):
    model, images, labels = linear_problem(classes=3)
    shown = Apply(model, lambda model, x: model(x).softmax(1)) if softmax else model
    found = robcaps.attack(shown, images, labels, "cw", confidence=0.2)
    assert_close_above(found, nearest_boundary(model, images, labels, confidence=0.2), 0.01)


def test_a_misclassification_short_of_the_confidence_is_a_failure():
    model, images, labels = linear_problem(8)
    found = robcaps.attack(model, images, labels, "cw", confidence=1000)
    assert not found.success.any()
    assert torch.equal(found.adversarial, images)


def test_confidence_on_capsules_is_in_lengths():
    model, images, labels = linear_problem(10)
    lengths = robcaps.wrap(Apply(model, lambda model, x: (4 * model(x)).sigmoid()), scores="lengths")
    scores = lengths(robcaps.attack(lengths, images, labels, "cw", confidence=0.5).adversarial)
    assert scores[range(10), 1 - labels] - scores[range(10), labels] == pytest.approx(
        torch.full((10,), 0.502), abs=2e-3
    )
    with pytest.raises(robcaps.RobcapsError, match="shorter than 1"):
        robcaps.attack(lengths, images, labels, "cw", confidence=1)


def test_a_fixed_c_fails_below_its_threshold_and_a_search_recovers():
    model, images, labels = linear_problem(20)
    threshold = 2 * nearest_boundary(model, images, labels) / (model[1].weight[0] - model[1].weight[1]).norm()
    run = functools.partial(robcaps.attack, model, images, labels, "cw", adaptive=False, steps=150, step_size=0.002)
    c = float(threshold.median())
    fixed = run(c=c, searches=1).success
    assert fixed[threshold < c / 1.5].all()
    assert not fixed[threshold > c * 1.5].any()
    assert run(c=c, searches=3).success.all()


def test_further_searches_are_spent_on_request():
    run = functools.partial(robcaps.evaluate, trained_cnn(), some_digits(8), "cw", precision="float32")
    usual, longer = run(), run(searches=3)
    assert usual.provenance["passes"]["gradient"] < 0.8 * longer.provenance["passes"]["gradient"]
    assert numpy.median(usual.records.distance / longer.records.distance) == pytest.approx(1.01, abs=0.012)


def test_the_papers_few_steps_are_flagged():
    run = functools.partial(robcaps.evaluate, trained_cnn(), some_digits(4), "cw", steps=5, targeted=True)
    assert any(flag.startswith("few-steps") for flag in run(adaptive=False).flags)
    assert not run().flags


@every_name
@pytest.mark.parametrize("error", [1e-5, 1e-3, -1e-3])
def test_a_search_that_disagrees_with_the_verdict_loses_no_sample(name, error):
    model, images, labels = linear_problem()
    truth = nearest_boundary(model, images, labels)
    chosen = (labels == 0) & (truth > 0.02)
    judged = robcaps.wrap(model, scores="logits")
    judged.for_search = lambda: robcaps.wrap(Apply(model, lambda model, x: model(x) + torch.tensor([0, error])))
    assert_close_above(robcaps.attack(judged, images[chosen], labels[chosen], name), truth[chosen], 0.25)


@every_name
def test_bfloat16_costs_no_success_and_little_distance(name):
    found = robcaps.attack(trained_cnn(), *some_digits(), name, precision="bfloat16")
    assert found.success.all()
    assert (found.distance / distances_on_digits(name)).median() < 1.01


@every_name
def test_a_sample_on_the_boundary_is_fooled(name):
    model = nn.Sequential(nn.Flatten(), nn.Linear(2, 2, bias=False))
    model[1].weight.data = 4 * torch.eye(2)
    found = robcaps.attack(model, torch.full((1, 1, 1, 2), 0.5), torch.tensor([0]), name)
    assert found.success.item()
    assert found.distance.item() < 1e-3


@every_name
def test_a_randomised_model_is_fooled_on_fresh_draws(name):
    model, images, labels = linear_problem()
    noisy = Apply(model, lambda model, x: model(x) + 0.01 * torch.randn(len(x), 2))
    result = robcaps.evaluate(noisy, (images, labels), name)
    assert result.provenance["passes"]["verdict"] == len(images) + result.records.correct.sum()
    found = robcaps.attack(noisy, images, labels, name)
    attacked = found.success & (found.distance > 0)
    assert found.success.float().mean() > 0.9
    assert (noisy(found.adversarial).argmax(1) != labels)[attacked].float().mean() > 0.9
    assert (found.distance - nearest_boundary(model, images, labels))[attacked].median() < 0.1


@every_name
def test_votes_lead_and_the_routed_model_judges(capsules, name):
    images = torch.rand(4, 1, 20, 20)
    labels = capsules(images).argmax(1)
    plain, vote = (robcaps.attack(capsules, images, labels, name, steps=8, votes=votes) for votes in (False, True))
    for found in (plain, vote):
        assert (capsules(found.adversarial).argmax(1) != labels).all()
    assert not torch.equal(plain.adversarial, vote.adversarial)
    assert (vote.distance / plain.distance).median() < 1.5


@every_name
def test_a_model_without_gradients_gives_flagged_failures(name):
    model, images, labels = linear_problem(5)
    rounded = Apply(model, lambda model, x: model((x * 2**16).round() / 2**16))
    result = robcaps.evaluate(rounded, (images, labels), name, steps=3)
    assert numpy.isinf(result.records.distance).all()
    assert any(flag.startswith("zero-gradients") for flag in result.flags)


@every_name
def test_one_run_gives_the_curve_and_the_distortion(name):
    model, images, labels = linear_problem(41)
    truth = nearest_boundary(model, images, labels)
    budgets = [0.02, 0.06, 0.15]
    result = robcaps.evaluate(model, (images, labels), name, eps=budgets)
    expected = [float((truth > budget).double().mean()) for budget in budgets]
    assert [point.robust_accuracy for point in result.points] == pytest.approx(expected, abs=0.025)
    assert result.findings[0].value == pytest.approx(float(truth.median()), rel=0.01)
    assert robcaps.evaluate(model, (images, 1 - labels), name).clean_accuracy == 0


@every_name
def test_converged_samples_leave_unless_told_to_stay(name):
    model, images, labels = linear_problem()
    early, full = (
        robcaps.evaluate(model, (images, labels), name, early_stop=stop).provenance["passes"]["gradient"]
        for stop in (True, False)
    )
    assert early < full / 2


@every_name
def test_a_sample_does_not_depend_on_its_companions(name):
    images, labels = some_digits(3)
    alone = robcaps.attack(trained_cnn(), images[2:], labels[2:], name, precision="float32").distance
    assert alone.item() == pytest.approx(distances_on_digits(name)[2].item(), rel=0.01)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("cw", {"norm": "linf"}, "cw minimises l2, not linf"),
        ("ddn", {"norm": "linf"}, "use fmn or deepfool"),
        ("fmn", {"norm": "l1"}, "l2 or linf"),
        ("deepfool", {"objective": "cross-entropy"}, "zero on the boundary"),
        ("fmn", {"exhaustive": True}, "Drop exhaustive"),
        ("deepfool", {"rivals": 3, "targeted": True}, "Drop rivals"),
        ("ddn", {"rivals": 3, "adaptive": False}, "Drop rivals"),
        ("ddn", {"lengths": "log"}, "returns logits"),
        ("ddn", {"confidence": 1}, "confidence"),
        ("cw", {"least_gain": 0.1, "adaptive": False}, "Drop least_gain"),
        ("cw", {"steps": 0}, "at least 1"),
        ("cw", {"votes": True}, "has no votes"),
    ],
)
def test_what_cannot_be_honoured_is_refused(name, options, message):
    with pytest.raises(robcaps.RobcapsError, match=message):
        robcaps.attack(*linear_problem(4), name, **options)


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_a_gpus_rarer_looks_change_nothing(monkeypatch, norm):
    expected = distances_on_digits("deepfool", norm)
    monkeypatch.setattr(linearised, "is_time_to_look", lambda step, _: is_time_to_look(step, torch.device("cuda")))
    found = robcaps.attack(trained_cnn(), *some_digits(), "deepfool", norm=norm, precision="float32")
    assert found.distance == pytest.approx(expected, rel=1e-3)
