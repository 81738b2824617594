"""Square's look-ahead, which must change nothing but the number of passes."""

import pytest
import torch
from torch import nn

import robcaps
from robcaps_attack_square import search
from robcaps_core.evaluation import pacing
from tests.toys import Apply, digits

pytestmark = pytest.mark.parametrize(("norm", "eps"), [("linf", 0.02), ("l2", 0.5)])


@pytest.fixture
def problem():
    # Whole numbers, so that no batch size can round a score differently.
    weight, images = torch.randint(-3, 4, (784, 10)).double(), digits()[0][::170]
    model = Apply(nn.Identity(), lambda _, images: ((images * 4096).round().flatten(1).double() @ weight).float())
    return model, images, model(images).argmax(1)


def run(problem, **options):
    """The examples, the queries that each took, and the calls of the model."""
    (model, *data), calls = problem, []
    with model.register_forward_hook(lambda *_: calls.append(1)):
        examples = robcaps.attack(model, *data, "square", queries=200, **options).adversarial
    return (
        examples,
        robcaps.evaluate(model, data, "square", queries=200, **options).records.notes["queries"],
        len(calls),
    )


@pytest.mark.parametrize("early_stop", [True, False])
def test_looking_ahead_visits_the_same_points_in_fewer_passes(problem, monkeypatch, norm, eps, early_stop):
    options = {"norm": norm, "eps": eps, "early_stop": early_stop}
    examples, queries, calls = run(problem, **options)
    monkeypatch.setattr(search, "_WIDEST", 1)
    plain_examples, plain_queries, plain_calls = run(problem, **options)
    assert torch.equal(examples, plain_examples)
    assert queries.tolist() == plain_queries.tolist()
    assert len(set(queries)) > 1 or not early_stop
    assert calls < 0.8 * plain_calls


def test_a_gpus_rarer_looks_change_nothing(problem, monkeypatch, norm, eps):
    examples, queries, _ = run(problem, norm=norm, eps=eps)
    monkeypatch.setattr(search, "is_time_to_look", lambda step, _: pacing.is_time_to_look(step, torch.device("cuda")))
    late_examples, late_queries, _ = run(problem, norm=norm, eps=eps)
    assert torch.equal(examples, late_examples)
    assert queries.tolist() == late_queries.tolist()
