"""Bad input gets an error that names the fix, and unusual good input gets the right result."""

import pytest
import torch

import robcaps
from robcaps_core.evaluation.labels import budget_label
from robcaps_core.options import parse_number
from tests.toys import Apply, digits, linear_problem, trained_cnn


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"eps": 8}, "8/255"),
        ({"eps": "1/0"}, "finite"),
        ({"eps": []}, "from 1 to"),
        ({"stpes": 3}, "Did you mean 'steps'"),
        ({"steps": 0}, "at least 1"),
        ({"steps": 2.5}, "whole number"),
        ({"norm": "inf"}, "Did you mean 'linf'"),
        ({"objective": "margn"}, "Did you mean 'margin'"),
        ({"precision": "flot32"}, "Did you mean 'float32'"),
        ({"step_size": 0.1, "relative_step": 0.1}, "not both"),
        ({"samples": 0}, "at least 1"),
        ({"batch_size": 0}, "at least 1"),
        ({"seed": -1}, "at least 0"),
        ({"device": "abacus"}, "cannot be used"),
    ],
)
def test_bad_arguments(keywords, message):
    with pytest.raises(robcaps.RobcapsError, match=message):
        robcaps.evaluate(trained_cnn(), tuple(tensor[:8] for tensor in digits()), "pgd", **{"eps": 0.1} | keywords)


@pytest.mark.parametrize(
    ("output", "kind"),
    [
        (lambda scores: scores[..., None, None], "logits"),
        (lambda scores: scores.softmax(1), "probabilities"),
    ],
)
def test_other_forms_of_the_same_scores(output, kind):
    data = tuple(tensor[:100] for tensor in digits())
    changed = Apply(trained_cnn(), lambda model, images: output(model(images)))
    expected, got = (
        robcaps.evaluate(model, data, "bim", eps=0.1, precision="float32") for model in (trained_cnn(), changed)
    )
    assert got.model["scores"] == kind
    assert got.points == expected.points


def test_raw_class_capsules_are_scored_by_length():
    ours = robcaps.build_model("shallowcaps", shape=(1, 20, 20), classes=3, filters=4).eval()
    images = torch.rand(16, 1, 20, 20)
    data = images, ours(images).argmax(1)
    expected = robcaps.evaluate(ours, data, "bim", eps=0.003)

    def poses(model, images):
        return model.classifier(model.encode(images)).poses

    def with_reconstruction_and_mask(model, images):
        return poses(model, images)[..., None], images, torch.eye(3)[model(images).argmax(1)]

    for function in (poses, with_reconstruction_and_mask, lambda model, images: model(images)):
        got = robcaps.evaluate(Apply(ours, function), data, "bim", eps=0.003)
        assert got.model["scores"] == "lengths"
        assert got.records.distance.tolist() == expected.records.distance.tolist()


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (lambda scores: scores[:, :1], "single logit"),
        (lambda scores: scores.argmax(1), "one score for each"),
        (lambda scores: (scores.repeat(1, 5), scores), "may be features"),
        (lambda scores: scores.detach(), "No gradient flows"),
    ],
)
def test_unusable_outputs(output, message):
    model, images, labels = linear_problem()
    with pytest.raises(robcaps.RobcapsError, match=message):
        robcaps.attack(Apply(model, lambda model, images: output(model(images))), images, labels, "pgd", eps=0.1)


def test_wrap_normalises_inside_the_model():
    model, images, _ = linear_problem()
    mean, std = torch.tensor([0.1, 0.2, 0.3]), torch.tensor([0.5, 0.6, 0.7])
    expected = model((images - mean.view(3, 1, 1)) / std.view(3, 1, 1))
    torch.testing.assert_close(robcaps.wrap(model, mean=mean, std="0.5, 0.6, 0.7")(images), expected)
    with pytest.raises(robcaps.RobcapsError, match="Divide it by 255"):
        robcaps.wrap(model, mean=[125, 123, 114])
    with pytest.raises(robcaps.RobcapsError, match="3 channels"):
        robcaps.wrap(model, mean=[0.1, 0.2])(images)


def test_accuracy_near_chance_is_flagged():
    images, labels = digits()
    assert robcaps.evaluate(trained_cnn(), (images, labels.roll(1))).flags[0].startswith("near-chance")
    assert robcaps.evaluate(trained_cnn(), (images, labels)).flags == []


def test_a_model_that_squeezes_away_a_batch_of_one():
    model, images, labels = linear_problem()
    squeezing = Apply(model, lambda model, images: model(images).squeeze())
    assert robcaps.attack(squeezing, images[:1], labels[:1], "pgd", eps=0.2).success.all()


def test_budgets_are_shown_as_they_were_given():
    texts = ["0.1/255", "0.25/255", "8/255", "0.1", "0.2", "0.03"]
    assert [budget_label(parse_number(text, "")) for text in texts] == texts
