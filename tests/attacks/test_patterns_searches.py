"""The searches: their strength against closed forms, and their budgets."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional

import robcaps
from robcaps_attack_pattern.one_pixel import choose_donors
from tests.toys import Apply, digits, linear_problem, trained_cnn

SEARCHES = ["rain-search", "snow-search", "hail-search", "one-pixel"]
ATTACKS = ["rain", "snow", "hail", *SEARCHES]


class Stubborn(nn.Module):
    """Never fooled, though its scores move."""

    def forward(self, images):
        return functional.pad(2 + images.mean((1, 2, 3))[:, None], (0, 1))


def unbeatable(count=3, shape=(3, 16, 16)):
    return Stubborn(), (torch.rand(count, *shape), torch.zeros(count, dtype=torch.long))


def few_queries(attack):
    return {"queries": 60} if attack in SEARCHES else {}


def gains(model, images, labels, colours):
    """What each value's change to `colours` adds to a two-class linear model's margin, and that margin."""
    weight, scores = model[1].weight.view(2, *images.shape[1:]), model(images)
    return (weight[1 - labels] - weight[labels]) * (colours - images), -(scores[:, 0] - scores[:, 1]).abs()


def test_snow_search_finds_the_best_pixels_of_a_linear_model():
    model, images, labels = linear_problem()
    images = torch.where(torch.rand(len(images), 1, 1, 1) < 0.5, images, (4 * images - 1.5).clamp(0, 0.7))
    labels = model(images).argmax(1)
    gain, margin = gains(model, images, labels, torch.tensor([249, 242, 242]).view(3, 1, 1) / 255)
    # Flakes may lie on each other, so the second need not cost anything.
    best = gain.sum(1).flatten(1).topk(2).values
    reachable = margin + best[:, 0] + best[:, 1].clamp_min(0) > 0
    assert 5 < reachable.sum() < len(images)
    assert robcaps.attack(model, images, labels, "snow-search", coverage=2 / 16).success.tolist() == reachable.tolist()


def test_one_pixel_nears_the_best_pixel_of_a_linear_model():
    model, images, _ = linear_problem(200)
    model[1].bias[0] += 0.3
    labels = model(images).argmax(1)
    (darker, margin), (lighter, _) = (gains(model, images, labels, level) for level in (0.0, 1.0))
    best = torch.maximum(darker, lighter).sum(1).flatten(1).amax(1)
    found = robcaps.attack(model, images, labels, "one-pixel", population=60, queries=2400)
    assert 20 < (margin + best > 0).sum() < 190
    assert not found.success[margin + best < 0].any()
    assert found.success[margin + 0.9 * best > 0].float().mean() > 0.97
    assert (found.adversarial != images).any(1).sum((1, 2)).max() == 1
    changed = found.adversarial[found.adversarial != images] * 255
    torch.testing.assert_close(changed, changed.round())


@pytest.mark.parametrize("targeted", [False, True])
def test_evolution_beats_one_generation_of_as_many_queries(targeted):
    model, images, labels = linear_problem(40)

    def lead(population):
        options = {"pixels": 3, "population": population, "early_stop": False, "targeted": targeted}
        scores = model(robcaps.attack(model, images, labels, "one-pixel", **options).adversarial)
        return scores.gather(1, 1 - labels[:, None]) - scores.gather(1, labels[:, None])

    assert (lead(20) > lead(1000)).float().mean() > 0.7


@pytest.mark.parametrize("attack", SEARCHES[:3])
def test_searching_beats_as_many_blind_draws(attack):
    """A model that tells nothing until it is fooled leaves the same attack with chance alone."""
    model, data = trained_cnn(), [part[::16] for part in digits()]
    silent = Apply(model, lambda inner, images: functional.one_hot(inner(images).argmax(1), 10) * 2.0 - 1)
    guided, blind = (robcaps.evaluate(seen, data, attack, queries=200, coverage=0.04) for seen in (model, silent))
    assert guided.points[0].success_rate > blind.points[0].success_rate + 0.1


def test_donors_are_distinct_and_all_used():
    donors = choose_donors(torch.rand(500, 3, 5))
    chosen = torch.cat([torch.arange(5).expand(500, 1, 5), donors], 1).mT.flatten(0, 1)
    assert (chosen.sort(1).values.diff() > 0).all()
    assert len(chosen.unique(dim=0)) == math.perm(5, 4)


@pytest.mark.parametrize("attack", SEARCHES)
@pytest.mark.parametrize("queries", [1, 7, 333])
def test_a_survivor_takes_exactly_its_queries(asked, attack, queries):
    result = robcaps.evaluate(*unbeatable(), attack, queries=queries, precision="float32")
    assert sum(asked) == 3 * queries
    assert result.records.notes["queries"].tolist() == [queries] * 3
    assert result.points[0].robust_accuracy == 1


def test_each_draw_of_a_randomised_model_is_a_query():
    model, data = unbeatable()
    noisy = Apply(model, lambda inner, images: inner(images + torch.rand_like(images)))
    result = robcaps.evaluate(noisy, data, "hail-search", queries=50, draws=4)
    assert result.provenance["passes"]["forward"] == result.records.notes["queries"].sum() == 3 * 48


def test_reported_queries_are_those_made(asked):
    data = [part[::25] for part in digits()]
    result = robcaps.evaluate(trained_cnn(), data, "snow-search", queries=150, precision="float32")
    queries = result.records.notes["queries"][result.records.correct]
    assert queries.min() < queries.max() == 150
    assert queries.sum() == sum(asked)
    assert result.finding("mean-queries").value == pytest.approx(queries.mean())


def test_a_lone_survivor_fills_its_batches():
    (model, data), calls = unbeatable(1), []
    model.register_forward_hook(lambda *_: calls.append(1))
    robcaps.evaluate(model, data, "hail-search", queries=1000, precision="float32")
    assert len(calls) < 120


@pytest.mark.parametrize("attack", SEARCHES[:3])
@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 28, 28), (3, 50, 75), (2, 6, 40)])
def test_every_query_keeps_to_the_coverage_and_colour(attack, shape):
    (model, (images, labels)), seen = unbeatable(2, shape), []
    model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    robcaps.attack(model, images * 0, labels, attack, coverage=0.07, queries=50, precision="float32")
    pixels = torch.cat([batch for batch in seen if batch.max() < 1]).movedim(1, 3)
    assert 0.05 < pixels.any(3).double().mean((1, 2)).max() <= 0.07
    assert len(pixels[pixels.any(3)].unique(dim=0)) == 1


@pytest.mark.parametrize("attack", SEARCHES)
def test_a_sample_does_not_depend_on_its_companions(attack):
    # Whole numbers, so that no batch size can round a score differently.
    weight = torch.randint(-3, 4, (784, 10)).double()
    model = Apply(nn.Identity(), lambda _, images: ((images * 255).round().flatten(1).double() @ weight).float())
    images = digits()[0][::80]
    labels = model(images).argmax(1)

    def examples(count, **keywords):
        return robcaps.attack(model, images[:count], labels[:count], attack, queries=120, **keywords).adversarial[:4]

    assert torch.equal(examples(12), examples(4, batch_size=3))
    assert not torch.equal(examples(4), examples(4, seed=1))


@pytest.mark.parametrize("attack", ATTACKS)
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("options", [{}, {"targeted": True}, {"early_stop": False}], ids=str)
def test_verdicts_hold_on_tiny_images(attack, classes, options):
    model, images, labels = linear_problem(30, classes)
    targets = (labels + 1) % classes if options.get("targeted") else None
    found = robcaps.attack(model, images, labels, attack, targets=targets, **options, **few_queries(attack))
    predictions = model(found.adversarial).argmax(1)
    assert found.success.any()
    assert found.success.tolist() == (predictions != labels if targets is None else predictions == targets).tolist()


@pytest.mark.parametrize("attack", ATTACKS)
def test_one_image_that_is_wrong_or_survives(attack):
    model, (images, labels) = unbeatable(1, (1, 3, 7))
    survived, wrong = (robcaps.evaluate(model, (images, labels + 1 * miss), attack) for miss in (False, True))
    assert survived.points[0].robust_accuracy == 1
    assert all(finding.value is not None for finding in survived.findings)
    assert {finding.value for finding in wrong.findings} == {None}


def test_without_early_stop_every_query_is_spent_on_a_stronger_example():
    data = [part[::50] for part in digits()]
    early, full = (
        robcaps.evaluate(trained_cnn(), data, "snow-search", coverage=0.15, queries=100, early_stop=stop)
        for stop in (True, False)
    )
    assert full.records.notes["queries"][full.records.correct].mean() == 100 > early.finding("mean-queries").value
    assert full.finding("confidence-after").value < early.finding("confidence-after").value
    assert full.points[0].success_rate == early.points[0].success_rate


def test_a_sweep_attacks_each_coverage_and_flags_one_that_fits_no_shape():
    data = [part[::25] for part in digits()]
    result = robcaps.evaluate(trained_cnn(), data, "hail-search", eps=[0, 0.005, 0.03, 0.15], queries=60)
    rates = [point.success_rate for point in result.points]
    assert 0 == rates[0] == rates[1] < rates[2] < rates[3]
    assert result.attack["shapes"] == [0, 0, 2, 14]
    assert [flag.partition(":")[0] for flag in result.flags] == ["no-shape-fits"]


@pytest.mark.cuda
@pytest.mark.parametrize("attack", ATTACKS)
def test_a_gpu_agrees(attack):
    model, *data = linear_problem()
    on_cpu, on_gpu = (robcaps.evaluate(model, data, attack, device=device) for device in ("cpu", "cuda"))
    assert on_gpu.points[0].success_rate == pytest.approx(on_cpu.points[0].success_rate, abs=0.05)


@pytest.mark.full_data
@pytest.mark.parametrize("attack", SEARCHES[:3])
def test_the_published_resnet_falls(attack, full_data):
    weights = full_data / "resnet20-cifar10.safetensors"
    if not weights.exists():
        pytest.skip("needs the published ResNet-20")
    model = robcaps.load_model("resnet20", "cifar10", weights=weights, data_dir=full_data)
    assert robcaps.evaluate(model, "cifar10", attack, samples=100, data_dir=full_data).points[0].success_rate >= 0.97


def test_a_survivor_is_judged_once():
    # The clean verdict, the last candidate's, and the clean confidence.
    assert robcaps.evaluate(*unbeatable(), "one-pixel", queries=30).provenance["passes"]["verdict"] == 3 * 3
