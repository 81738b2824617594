"""The fixed masks, their threat models and their findings."""

import math

import numpy
import pytest
import torch
from PIL import Image
from scipy import ndimage

import robcaps
from robcaps_attack_pattern.painting import Grid, Stamps
from robcaps_attack_pattern.weathers import WEATHERS
from robcaps_core.plugins.registry import registry
from tests.toys import digits, linear_problem, registered, trained_cnn

COLOURS = {"rain": (208, 209, 214), "snow": (249, 242, 242), "hail": (249, 242, 242)}
CPU = torch.device("cpu")


def mask_of(name, height=32, width=32):
    return Grid(height, width).fixed_mask(WEATHERS[name], CPU)


def blob_sizes(mask):
    blobs, _ = ndimage.label(mask.numpy(), numpy.ones((3, 3)))
    return numpy.bincount(blobs.ravel())[1:].tolist()


def painted(name, shape):
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(math.prod(shape), 2))
    black = torch.zeros(1, *shape)
    return robcaps.attack(model, black, model(black).argmax(1), name).adversarial[0]


def test_the_masks_follow_the_thesis():
    rain, snow, hail = map(mask_of, COLOURS)
    assert set(blob_sizes(rain[:3])) == set(blob_sizes(rain[16:])) == {5}
    assert set(blob_sizes(rain[3:16])) == {2, 4}
    depths = [row for row, _ in sorted(_centres(rain[16:]), key=lambda centre: centre[1])]
    assert depths == depths[::-1]
    assert depths[: len(depths) // 2 + 1] == sorted(set(depths))
    assert set(blob_sizes(snow)) == {1}
    assert torch.equal(snow[:11], snow[21:])
    assert snow[11:21].float().mean() > 2 * snow[:11].float().mean()
    assert blob_sizes(hail) == [8] * 12


def _centres(mask):
    blobs, count = ndimage.label(mask.numpy())
    return ndimage.center_of_mass(mask.numpy(), blobs, range(1, count + 1))


@pytest.mark.parametrize("name", COLOURS)
def test_colours_are_the_thesis_own_and_their_luma_on_grey(name):
    levels = painted(name, (3, 32, 32))[:, mask_of(name)] * 255
    assert levels.round().T.unique(dim=0).tolist() == [list(COLOURS[name])]
    luma = Image.new("RGB", (1, 1), COLOURS[name]).convert("L").getpixel((0, 0))
    assert (painted(name, (1, 28, 28)) * 255).round().unique().tolist() == [0, luma]


@pytest.mark.parametrize("name", COLOURS)
def test_masks_scale_to_any_size(name):
    assert torch.equal(mask_of(name, 96, 96), torch.kron(mask_of(name), torch.ones(3, 3, dtype=torch.bool)))
    for size in [(24, 24), (28, 28), (40, 64), (64, 40), (50, 50), (224, 299)]:
        assert mask_of(name, *size).shape == size
        assert 0.07 < mask_of(name, *size).float().mean() < 0.135
    for size in [(1, 1), (1, 9), (2, 3), (9, 1), (5, 5)]:
        assert painted(name, (3, *size)).any()


def test_stamps_match_a_plain_loop():
    grid, shapes = Grid(67, 80), [*WEATHERS["rain"].shapes, *WEATHERS["hail"].shapes]
    places, shown = torch.randint(-2, 42, (30, len(shapes), 2)), torch.rand(30, len(shapes)) < 0.8
    expected = torch.zeros(30, 67, 80, dtype=torch.bool)
    for image, number in shown.nonzero().tolist():
        for top, left in (2 * (places[image, number] + torch.tensor(shapes[number]))).tolist():
            if top >= 0 and left >= 0:
                expected[image, top : top + 2, left : left + 2] = True
    assert torch.equal(Stamps(shapes, grid, CPU).masks(places, shown), expected)


@pytest.mark.parametrize(
    ("threat", "pixel", "count", "eps", "allowed"),
    [
        ("ice-cover", COLOURS["hail"], 4, 0.25, True),
        ("ice-cover", COLOURS["hail"], 5, 0.25, False),
        ("ice-cover", COLOURS["rain"], 1, 1.0, False),
        ("ice-cover", (249, 242, 243), 1, 1.0, False),
        ("water-cover", COLOURS["rain"], 4, 0.25, True),
        ("water-cover", COLOURS["hail"], 1, 1.0, False),
        ("pixels", (1, 2, 3), 2, 2, True),
        ("pixels", (1, 2, 3), 3, 2, False),
    ],
)
def test_the_core_checks_colour_and_count_itself(threat, pixel, count, eps, allowed):
    class Painter(robcaps.Attack):
        def run(self, trial):
            candidates = trial.images.flatten(2).clone()
            candidates[:, :, :count] = torch.tensor(pixel)[:, None] / 255
            return candidates.view_as(trial.images)

    Painter.threat = registry().create("threat", threat)
    with registered("attack", "painter", "", Painter, robcaps.AttackOptions) as name:
        if allowed:
            found = robcaps.attack(*linear_problem(), name, eps=eps)
            assert found.distance[found.success].unique().tolist() == [eps]
        else:
            with pytest.raises(robcaps.PluginError, match="exceeded its budget"):
                robcaps.attack(*linear_problem(), name, eps=eps)


def test_findings_match_a_direct_computation(asked):
    model, (images, labels) = trained_cnn(), (part[::3] for part in digits())
    result = robcaps.evaluate(model, (images, labels), "hail")
    mask, correct = mask_of("hail", 28, 28), model(images).argmax(1) == labels
    images, labels = images[correct], labels[correct]
    before, after = (model(shown).softmax(1) for shown in (images, images.masked_fill(mask, 244 / 255)))
    assert result.points[0].success_rate == pytest.approx((after.argmax(1) != labels).double().mean())
    assert [result.points[0].eps, result.finding("pixels-covered").value] == pytest.approx([96 / 784] * 2)
    for name, probabilities in (("confidence-before", before), ("confidence-after", after)):
        assert result.finding(name).value == pytest.approx(
            float(probabilities.gather(1, labels[:, None]).mean()), abs=1e-5
        )
    assert not asked


@pytest.mark.parametrize("attack", ["snow", "hail-search"])
def test_the_control_paints_as_many_random_pixels(attack):
    seen = []

    class LeftHalf(torch.nn.Module):
        """Fooled when most of the paint is on the left."""

        def forward(self, images):
            seen.append(images)
            return torch.stack([images[..., 16:].sum((1, 2, 3)) + 0.1, images[..., :16].sum((1, 2, 3))], 1)

    images, labels = torch.zeros(200, 1, 32, 32), torch.zeros(200, dtype=torch.long)
    result = robcaps.evaluate(LeftHalf(), (images, labels), attack, batch_size=200)
    control = seen[-1]
    assert (control > 0).sum((1, 2, 3)).tolist() == (result.records.notes["covered"] * 1024).round().tolist()
    assert (control * 255).round().unique().tolist() == [0, 244]
    assert len(control.unique(dim=0)) == 200
    assert result.finding("control-success-rate").value == pytest.approx(LeftHalf()(control).argmax(1).double().mean())
    assert 0.33 < result.finding("control-success-rate").value < 0.6


def test_an_image_that_a_detector_rejects_is_no_success_for_the_control():
    class Wary(robcaps.Model):
        """Fooled by any paint, and alarmed by it too."""

        rejects = True

        def forward(self, images):
            return torch.stack([images.amax((1, 2, 3)) * 0 + 0.5, images.amax((1, 2, 3))], 1)

        def scores_and_alarms(self, images, choose):
            return self(images), images.amax((1, 2, 3)) - 0.5

    result = robcaps.evaluate(Wary(), (torch.zeros(5, 1, 16, 16), torch.zeros(5, dtype=torch.long)), "snow")
    assert result.finding("confidence-after").value < 0.5
    assert result.points[0].success_rate == result.finding("control-success-rate").value == 0


def test_a_budget_that_differs_from_the_mask_is_never_silent():
    model, data = trained_cnn(), [part[:20] for part in digits()]
    for call in (
        lambda: robcaps.evaluate(model, data, "rain", eps=[0.05, 0.5]),
        lambda: robcaps.attack(model, *data, "rain", eps=0.05),
    ):
        with pytest.raises(robcaps.RobcapsError, match=r"mask covers 9.82%.*at least 0.0983"):
            call()
    assert robcaps.evaluate(model, data, "rain", eps=0.0983).flags == []
    assert robcaps.evaluate(model, data, "rain", eps=0.5).flags[0].startswith("unused-budget")


@pytest.mark.parametrize(
    ("attack", "keywords", "message"),
    [
        ("hail-search", {"coverage": 0.05, "eps": [0.02, 0.05]}, "both set the budget"),
        ("one-pixel", {"pixels": 3, "eps": 1}, "both set the budget"),
        ("hail-search", {"eps": 5}, "5/100"),
        ("hail-search", {"coverage": 5}, "at most 1"),
        ("one-pixel", {"eps": 0.03}, "whole number"),
        ("one-pixel", {"population": 3}, "at least 4"),
        ("snow-search", {"queries": 3, "draws": 4}, "Each draw is a query"),
    ],
)
def test_bad_budgets_are_refused(attack, keywords, message):
    model, *data = linear_problem()
    with pytest.raises(robcaps.RobcapsError, match=message):
        robcaps.evaluate(model, data, attack, **keywords)


def test_attacks_of_one_colour_share_a_worst_case():
    data = [part[::20] for part in digits()]
    rain, snow, hail = (robcaps.evaluate(trained_cnn(), data, f"{name}-search", queries=20) for name in COLOURS)
    either = robcaps.worst_case([snow, hail]).records.survives(0.05)
    assert either.tolist() == (snow.records.survives(0.05) & hail.records.survives(0.05)).tolist()
    with pytest.raises(robcaps.RobcapsError, match="threat model"):
        robcaps.worst_case([rain, hail])
