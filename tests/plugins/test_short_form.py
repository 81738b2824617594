"""A script registers a class or a function with one call."""

import json
import re
import sys
import types
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from torch import nn

import robcaps
from robcaps.testing import contract_checks
from robcaps_core.plugins.registry import registry
from tests.toys import Apply, boundary_distance, linear_problem

pytestmark = pytest.mark.usefixtures("afresh")


def one_step(model, images, labels, eps, ball, share=1.0, targets=None):
    """One step.

    Of any length.
    """
    loss = nn.functional.cross_entropy(model(images.requires_grad_()), labels if targets is None else targets)
    (gradient,) = torch.autograd.grad(loss if targets is None else -loss, images)
    return (images + share * eps * ball.steepest(gradient)).clamp(0, 1)


@dataclass(frozen=True)
class Wide(robcaps.GradientOptions):
    width: int = robcaps.option(3, "A number.")


def test_each_spelling_returns_its_target():
    spellings = {
        "one-step": lambda: robcaps.register("attack", one_step),
        "a": lambda: robcaps.register("attack", "a", one_step),
        "b": lambda: robcaps.register(one_step, kind="attack", name="b"),
        "c": lambda: robcaps.register("attack", "c")(one_step),
        "d": lambda: robcaps.register(kind="attack", name="d")(one_step),
    }
    for name, register in spellings.items():
        assert register() is one_step
        assert registry().find("attack", name).summary == "One step."


def test_a_class_says_its_own_kind_name_and_options():
    @robcaps.register
    class MyFGSM(robcaps.GradientAttack[Wide]):
        """Mine."""

    @robcaps.register(name="plain")
    class Bare(robcaps.GradientAttack): ...

    @robcaps.register
    class Annotated(robcaps.Defence):
        def __init__(self, options: "Wide"): ...

    @robcaps.register
    class MyRule(robcaps.Routing): ...

    assert registry().find("attack", "my-fgsm") == robcaps.Plugin("attack", "my-fgsm", "Mine.", MyFGSM, Wide)
    assert registry().find("attack", "plain").options is robcaps.GradientOptions
    assert registry().find("defence", "annotated").options is Wide
    assert registry().find("routing", "my-rule").options is robcaps.Options


def test_registering_again_replaces():
    model, images, labels = linear_problem(4)
    for value in (1.0, 2.0):
        robcaps.register("metric", "mine", lambda records, value=value: value)
        result = robcaps.evaluate(model, (images, labels), "fgsm", eps=0.1)
        assert result.to_dict()["points"][0]["metrics"]["mine"] == {"value": value, "interval": [None, None]}


@pytest.mark.parametrize(("norm", "budgets"), [("linf", [0.005, 0.015, 0.045]), ("l2", [0.03, 0.09, 0.27])])
def test_a_function_is_swept_and_judged(norm, budgets):
    robcaps.register("attack", one_step)
    model, images, labels = linear_problem()
    with torch.no_grad():
        result = robcaps.evaluate(
            model, (images, labels), "one-step", eps=budgets, norm=norm, share="1/2", batch_size=7
        )
    for eps in budgets:
        assert result.records.survives(eps).tolist() == (boundary_distance(model, images, norm) > eps / 2).tolist()
    assert (result.attack["share"], result.flags) == (0.5, [])
    assert result.provenance["attack_source_sha256"]


def test_a_function_passes_the_contract():
    robcaps.register("attack", one_step, defaults={"share": 0.999})
    assert {check() for check in contract_checks("attack", "one-step")} == {None}


def test_a_function_that_exceeds_its_budget_is_caught_by_name():
    robcaps.register("attack", one_step)
    with pytest.raises(robcaps.PluginError, match="one_step exceeded its budget"):
        robcaps.attack(*linear_problem(), "one-step", eps=0.1, share=1.01)


def test_a_function_cannot_move_the_clean_images_or_the_model():
    @robcaps.register("attack")
    def meddler(model, images, eps):
        model.train().double()
        return images.add_(2 * eps)

    model, images, labels = linear_problem()
    with pytest.raises(robcaps.PluginError, match="exceeded its budget"):
        robcaps.attack(model.eval(), images, labels, "meddler", eps=0.1)
    assert (model.training, model[1].weight.dtype) == (False, torch.float32)
    with pytest.raises(robcaps.RobcapsError, match="no parameter `targets`"):
        robcaps.attack(model, images, labels, "meddler", eps=0.1, targeted=True)


def test_masked_gradients_are_flagged_under_a_function():
    robcaps.register("attack", one_step)
    model, images, labels = linear_problem()
    rounding = Apply(model, lambda model, images: model((images * 255).round() / 255))
    assert "zero-gradients" in robcaps.evaluate(rounding, (images, labels), "one-step", eps=0.1).flags[0]


def test_a_function_draws_from_the_seed():
    robcaps.register("attack", "noise", lambda images, eps: images + eps * torch.rand_like(images))
    problem = linear_problem(6)
    first, again, other = (robcaps.attack(*problem, "noise", eps=0.1, seed=s, batch_size=1) for s in (0, 0, 1))
    assert torch.equal(first.adversarial, again.adversarial)
    assert not torch.equal(first.adversarial, other.adversarial)


def test_metrics_from_outcomes_and_values():
    robcaps.register("metric", "survives", lambda records, eps: records.survives(eps))
    robcaps.register("metric", "cost", lambda records, eps: records.distance[records.fooled_at <= eps])
    model, images, labels = linear_problem()
    result = robcaps.evaluate(model, (images, labels), "fgsm", eps=[0, 0.01])
    none, some = (point["metrics"] for point in json.loads(json.dumps(result.to_dict(), allow_nan=False))["points"])
    assert some["survives"] == some["robust-accuracy"]
    assert some["cost"]["value"] == pytest.approx(0.01, rel=1e-4)
    assert none["cost"] == {"value": None, "interval": [None, None]}


def test_a_model_and_a_data_set_from_functions_train_together():
    @robcaps.register("dataset")
    def shades(split, side=4):
        labels = torch.arange(400 if split == "train" else 40) % 2
        noise = torch.rand(len(labels), 1, side, side, generator=torch.Generator().manual_seed(len(labels)))
        return (noise + labels.view(-1, 1, 1, 1)) / 2, labels

    @robcaps.register
    class Perceptron(nn.Sequential):
        def __init__(self, shape, classes, hidden=8):
            super().__init__(nn.Flatten(), nn.Linear(shape[1] * shape[2], hidden), nn.Linear(hidden, classes))

    data = robcaps.Choice("shades", side=5)
    model = robcaps.load_model("perceptron", data, hidden=6, mean=0.5, std=0.25)
    assert model.module[1].weight.shape == (6, 25)
    assert robcaps.evaluate(model, data).clean_accuracy == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((one_step,), "Say what one_step is"),
        (("defence", one_step), "subclasses its interface"),
        (("metric", robcaps.Defence), "Say what Defence is"),
        (("metric", lambda records: 0), "A lambda has no name"),
        (("attack", "x", lambda model, x, eps: x), "takes 'x', which robcaps cannot fill"),
        (("attack", "x", lambda images, epsilon=0.1: images), "named `eps`"),
        (("attack", "pgd", one_step), "both robcaps_attack_gradient and this program"),
        (("model", nn.Flatten()), "a class or a function"),
    ],
)
def test_a_mistake_names_its_fix_and_changes_nothing(arguments, message):
    before = registry().declared()
    with pytest.raises(robcaps.PluginError, match=message):
        robcaps.register(*arguments)
    assert registry().declared() == before


def test_the_manuals_script(monkeypatch):
    page = (Path(__file__).parents[2] / "docs/plugins.md").read_text("utf-8")
    monkeypatch.setitem(sys.modules, "script", script := types.ModuleType("script"))
    exec(re.search(r"## In a script.*?```python\n(.*?)```", page, re.S)[1], vars(script))
    weak, strong = script.result.points
    assert script.result.clean_accuracy > weak.robust_accuracy > strong.robust_accuracy
    assert strong.metrics["ones-survive"]["value"] < weak.metrics["ones-survive"]["value"]


def test_a_model_function_that_loads_its_weights_is_not_trained():
    trained, images, labels = linear_problem()

    @robcaps.register("model")
    def pretrained():
        module = nn.Sequential(nn.Flatten(), nn.Linear(48, 2))
        module.load_state_dict(trained.state_dict())
        return module

    assert torch.equal(robcaps.load_model("pretrained", (images, labels))(images), trained(images))


def test_a_model_that_reads_its_tensors_as_it_is_built_takes_photographs():
    @robcaps.register("model")
    def like_regnet(classes):
        (width,) = torch.tensor([4]).tolist()
        return nn.Sequential(nn.AdaptiveAvgPool2d(width), nn.Flatten(), nn.Linear(3 * width**2, classes))

    assert robcaps.build_model("like-regnet", shape=(3, 224, 224), classes=5)(torch.rand(2, 3, 224, 224)).shape == (
        2,
        5,
    )
    (recipes,) = (check for check in contract_checks("model", "like-regnet") if "recipes" in str(check))
    assert recipes() is None


def test_a_data_set_that_only_tests_keeps_the_contract():
    @robcaps.register("dataset")
    def only_tests():
        """No training split."""
        return torch.full((8, 1, 5, 5), 0.5), torch.arange(8) % 2

    assert sum("only a test set" in (check() or "") for check in contract_checks("dataset", "only-tests")) == 2
