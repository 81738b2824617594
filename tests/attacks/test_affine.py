import itertools
import math

import numpy
import pytest
import torch
from scipy import ndimage
from torch import nn

import robcaps
from robcaps import RobcapsError
from robcaps_attack_affine.corners import Corners
from robcaps_attack_affine.transforms import PARAMETERS
from robcaps_core.evaluation.labels import threat_label
from robcaps_core.plugins.registry import registry
from tests.toys import Apply, digits, linear_problem, trained_cnn


def threat(**limits):
    return registry().create("threat", robcaps.Choice("affine", **limits))


def some_digits(count):
    images, labels = digits()
    chosen = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))[:count]
    return images[chosen], labels[chosen]


def evaluate(count=40, model=None, **options):
    options = {"curve_steps": 0, "precision": "float32"} | options
    return robcaps.evaluate(model or trained_cnn(), some_digits(count), "affine", **options)


def scipy_render(images, degrees=0.0, right=0.0, down=0.0, zoom_x=1.0, zoom_y=1.0, mode="grid-constant"):
    """In (row, column) order, and by another library."""
    sides, angle = numpy.array(images.shape[2:]), math.radians(degrees)
    turn = numpy.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    backward, centre = numpy.linalg.inv(numpy.diag([zoom_y, zoom_x]) @ turn), (sides - 1) / 2
    offset = centre - backward @ (centre + sides * [down, right])
    planes = [
        ndimage.affine_transform(plane, backward, offset, order=1, mode=mode) for plane in images.flatten(0, 1).numpy()
    ]
    return torch.from_numpy(numpy.stack(planes)).view_as(images)


@pytest.mark.parametrize(("fill", "mode"), [("black", "grid-constant"), ("edge", "nearest")])
def test_rendering_matches_scipy(fill, mode):
    images = torch.rand(2, 3, 13, 22)
    for shares in (torch.randint(-10, 11, (5, 5)).double() / 10).tolist():
        ours = threat(fill=fill).render(images, torch.tensor([shares] * 2, dtype=torch.float64))
        turn, right, down, x, y = shares
        theirs = scipy_render(images, 20 * turn, right / 4, down / 4, 1 + x / 5, 1 + y / 5, mode)
        assert (ours - theirs).abs().max() < 1e-5


def test_the_identity_is_exact():
    images = torch.rand(3, 3, 27, 31)
    assert torch.equal(threat().render(images, torch.zeros(3, 5).double()), images)
    assert torch.equal(threat(rotation=0).render(images, torch.eye(5).double()[[0, 0, 0]]), images)


def test_a_wide_image_turns_anticlockwise_without_shear():
    images = torch.rand(1, 1, 10, 24)
    turned = threat(rotation=90).render(images, torch.eye(5).double()[:1])
    assert torch.allclose(turned[..., 7:17], images[..., 7:17].rot90(1, (2, 3)), atol=1e-5)


def test_autocast_does_not_round_the_picture():
    images, shares = torch.rand(2, 1, 28, 28), torch.rand(2, 5).double()
    with torch.autocast("cpu"):
        inside = threat().render(images, shares)
    assert torch.equal(inside, threat().render(images, shares))


def test_corners_follow_a_gaussian_process_that_is_solved_afresh():
    points, rows = torch.tensor(list(itertools.product((1.0, -1.0), repeat=4))).double(), torch.arange(1)
    kernel, margins = (-0.1 * torch.cdist(points, points, p=1)).exp(), torch.randn(16).double()
    corners, tried = Corners(1, 4, torch.device("cpu")), [0]
    for step in range(15):
        seen = margins[tried]
        spread = seen.std(correction=0) if step else torch.tensor(math.inf)
        corners.record(rows, step, seen[-1:], seen.mean()[None], spread[None])
        weights = torch.linalg.solve(kernel[tried][:, tried] + 1e-3 * torch.eye(step + 1), kernel[tried])
        bounds = (seen - seen.mean()) / spread @ weights + 1.5 * (1 - (weights * kernel[tried]).sum(0)).sqrt()
        bounds[tried] = -math.inf
        tried.append(int((points == corners.propose(rows)).all(1).nonzero()))
        assert bounds[tried[-1]] > bounds.max() - 2e-3


class CentreOfMass(nn.Module):
    """Class 1 when the ink lies right of the middle."""

    def forward(self, images):
        across = torch.linspace(-0.5, 0.5, 41)[:-1] + 1 / 80
        right = (images.sum((1, 2)) * across).sum(1) / images.sum((1, 2, 3))
        return torch.stack([-right, right], 1)


def test_it_finds_the_closed_form_worst_case():
    places = torch.cartesian_prod(torch.arange(14, 20), torch.arange(8, 20))
    images = torch.zeros(len(places), 1, 40, 40)
    images[torch.arange(len(places)), 0, places[:, 0], places[:, 1]] = 1
    labels, budgets = torch.zeros(len(places), dtype=torch.long), [0.3, 0.6, 0.85]
    result = robcaps.evaluate(CentreOfMass(), (images, labels), "affine", eps=budgets, zoom=0, curve_steps=0)
    y, x = (places - 19.5).T
    for budget in budgets:
        turn = math.radians(20 * budget)
        reach = x * math.cos(turn) + y.abs() * math.sin(turn) + 10 * budget
        clear = (reach.abs() > 0.1).numpy()  # interpolation moves the centre of mass a little
        assert 0 < (reach < 0).sum() < len(reach)
        assert numpy.array_equal(result.records.survives(budget)[clear], (reach < 0).numpy()[clear])


def test_it_beats_a_grid_with_a_quarter_of_the_queries():
    (images, labels), model, queries = some_digits(60), trained_cnn(), 0
    standing = (model(images).argmax(1) == labels).nonzero()[:, 0]
    for shares in itertools.product((-0.15, 0.15, 0.0), repeat=5):
        moved = threat().render(images[standing], torch.tensor(shares).double().expand(len(standing), -1))
        queries += len(standing)
        standing = standing[model(moved).argmax(1) == labels[standing]]
    result = evaluate(60, eps=0.15, queries=48)
    assert 10 < result.records.survives(0.15).sum() <= len(standing)
    assert result.provenance["passes"]["forward"] < queries / 4


def test_it_is_no_weaker_than_foolbox():
    foolbox = pytest.importorskip("foolbox")
    images, labels = some_digits(100)
    peer = foolbox.attacks.SpatialAttack(max_translation=2, max_rotation=15)
    fooled = peer(foolbox.PyTorchModel(trained_cnn(), (0, 1), device="cpu"), images, labels)[2]
    found = robcaps.attack(trained_cnn(), images, labels, "affine", rotation=15, shift=2 / 28, zoom=0, queries=125)
    assert 10 < fooled.sum() <= found.success.sum() + 2  # its shifts turn with the image, so the sets differ a little


class Needle(nn.Module):
    """Wrong only where every channel of the middle pixel is within `width` of 0.55."""

    def __init__(self, width):
        super().__init__()
        self.width = width

    def forward(self, images):
        miss = (images[:, :, 10, 10] - 0.55).abs().amax(1)
        return torch.stack([miss, torch.full_like(miss, self.width)], 1)


def ramps(channels):
    """The first channel brightens rightwards, and the second downwards."""
    ramp = torch.linspace(0, 1, 21).expand(21, 21)
    return torch.stack([ramp, ramp.T][:channels]).repeat(20, 1, 1, 1), torch.zeros(20, dtype=torch.long)


def test_close_calls_are_refined_between_the_corners():
    # 0.05% of the shifts: 300 blind draws would find it for one sample in seven.
    found = robcaps.attack(Needle(0.006), *ramps(2), "affine", rotation=0, zoom=0, queries=300, give_up=False)
    assert found.success.float().mean() > 0.7


def test_it_does_not_give_up_on_bare_labels():
    model = Apply(Needle(0.005), lambda model, images: 1.0 * nn.functional.one_hot(model(images).argmax(1), 2))
    assert robcaps.attack(model, *ramps(1), "affine", rotation=0, zoom=0).success.float().mean() > 0.8


def test_giving_up_saves_queries_and_few_samples():
    quick, full = (evaluate(30, eps=0.1, queries=300, give_up=choice) for choice in (True, False))
    survivors = full.records.survives(0.1)
    assert (full.records.notes["queries"][survivors] == 300).all()
    assert quick.records.survives(0.1).sum() <= survivors.sum() + 1
    assert quick.provenance["passes"]["forward"] < full.provenance["passes"]["forward"] / 2


def test_the_recorded_transform_is_within_the_budget_and_fools_the_model():
    result, (images, labels) = evaluate(rotation=30, shift=0.1, queries=100), some_digits(40)
    records = result.records
    fooled = (records.correct & numpy.isfinite(records.fooled_at)).nonzero()[0]
    assert len(set(records.fooled_at[fooled])) > 1
    for row in fooled:
        turn, right, down, x, y = (records.notes[name][row] for name in PARAMETERS)
        assert max(abs(turn) / 30, abs(right) / 0.1, abs(down) / 0.1, abs(x) / 0.2, abs(y) / 0.2) <= (
            records.fooled_at[row] + 1e-12
        )
        prediction = trained_cnn()(scipy_render(images[row, None], turn, right, down, 1 + x, 1 + y)).argmax()
        assert prediction == records.fooled_as[row] != labels[row]


def test_curves_match_scipy():
    result, (images, labels) = evaluate(100, eps=0, curve_steps=2, rotation=40), some_digits(100)
    expected = {("accuracy-rotated", at): {"degrees": at} for at in (-40, -20, 0, 20, 40)}
    for name in ("right", "down"):
        expected |= {(f"accuracy-shifted-{name}", at): {name: at / 100} for at in (-25, -12.5, 0, 12.5, 25)}
    expected |= {("accuracy-zoomed", at): {"zoom_x": at, "zoom_y": at} for at in (0.8, 0.9, 1, 1.1, 1.2)}
    assert [(finding.name, finding.at) for finding in result.findings] == list(expected)
    for (name, at), transform in expected.items():
        correct = trained_cnn()(scipy_render(images, **transform)).argmax(1) == labels
        assert result.finding(name, at).value == pytest.approx(float(correct.double().mean()))


def test_a_limit_of_zero_has_no_curve_and_never_moves():
    result = evaluate(shift=0, zoom=0, curve_steps=1)
    assert {finding.name for finding in result.findings} == {"accuracy-rotated"}
    assert not any(numpy.nan_to_num(result.records.notes[name]).any() for name in PARAMETERS[1:])


def test_other_limits_are_another_threat_model():
    changes = [{}, {"rotation": 20.01}, {"shift": 0.2}, {"zoom": 0}, {"fill": "edge"}]
    results = [evaluate(4, eps=1, **change) for change in changes]
    assert len({threat_label(result) for result in results}) == len(changes)
    for first, second in itertools.combinations(results, 2):
        with pytest.raises(RobcapsError, match="threat model"):
            robcaps.worst_case([first, second])
    assert robcaps.worst_case([results[0], evaluate(4, eps=1, queries=3)]).attack["threat"] == "affine"


def test_without_a_budget_examples_use_the_whole_limits():
    found = robcaps.attack(trained_cnn(), *some_digits(20), "affine")
    assert found.success.all()
    assert found.distance.max() == 1


def test_a_sample_does_not_depend_on_its_company():
    images, labels = some_digits(30)
    options = {"eps": 0.15, "queries": 80, "precision": "float32"}
    together = robcaps.attack(trained_cnn(), images, labels, "affine", **options)
    apart = robcaps.attack(trained_cnn(), images[:12], labels[:12], "affine", batch_size=5, **options)
    assert not apart.success.all()
    assert torch.equal(together.adversarial[:12], apart.adversarial)


def test_full_strength_examples_are_more_confident():
    images, labels = some_digits(30)
    first, full = (
        robcaps.attack(trained_cnn(), images, labels, "affine", eps=0.5, queries=50, early_stop=choice)
        for choice in (True, False)
    )
    losses = [nn.functional.cross_entropy(trained_cnn()(found.adversarial), labels) for found in (first, full)]
    assert (full.success >= first.success).all()
    assert losses[1] > 1.5 * losses[0]


def test_targets_are_reached():
    images, labels = some_digits(30)
    targets = (labels + 3) % 10
    found = robcaps.attack(trained_cnn(), images, labels, "affine", targets=targets, queries=100)
    assert found.success.sum() > 15
    assert torch.equal(found.success, trained_cnn()(found.adversarial).argmax(1) == targets)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("count", [1, 9])
def test_tiny_problems(classes, count):
    model, images, labels = linear_problem(count, classes)
    found = robcaps.attack(model, images, labels, "affine", queries=40)
    assert torch.equal(found.success, model(found.adversarial).argmax(1) != labels)


def test_a_single_pixel_with_its_edge_repeated_always_survives():
    model, images = nn.Flatten(), torch.rand(5, 3, 1, 1)
    result = robcaps.evaluate(model, (images, model(images).argmax(1)), "affine", fill="edge", queries=40)
    assert [point.robust_accuracy for point in result.points] == [1, 1, 1, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eps": 20}, "share of the limits"),
        ({"rotation": 0, "shift": 0, "zoom": 0}, "no transform"),
        ({"shift": 4}, "at most 1"),
        ({"zoom": 1}, "at most 0.9"),
        ({"fill": "white"}, "white"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(RobcapsError, match=message):
        evaluate(2, **options)


@pytest.mark.cuda
def test_a_gpu_agrees():
    on_cpu, on_gpu = (evaluate(eps=0.25, curve_steps=1, device=device) for device in ("cpu", "cuda"))
    assert on_gpu.points[0].robust_accuracy == pytest.approx(on_cpu.points[0].robust_accuracy, abs=0.03)
    assert [item.value for item in on_gpu.findings] == pytest.approx([item.value for item in on_cpu.findings], abs=0.03)
