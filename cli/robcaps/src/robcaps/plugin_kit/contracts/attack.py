"""What every attack promises, tried on small models whose weak points are known."""

import json
import math
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

import robcaps_core as robcaps
from robcaps.plugin_kit.contracts.check import Rules, option_names, refusal, require, shortened
from robcaps.plugin_kit.plain_attack import PlainAttack
from robcaps_core import Attack, Choice, Found, Result
from robcaps_core.devices import generator_states
from robcaps_core.evaluation.request import make_attack

CHECKS = Rules()

_SHAPE = (3, 12, 10)
_ORDERS = {"linf": math.inf, "l2": 2}
_BUDGETS = {"linf": 0.005, "l2": 0.08}  # a few of the linear model's samples fall at these


def variants(choice: Choice) -> list[Choice]:
    """A short run in each norm that the attack accepts."""
    choice = shortened("attack", choice, steps=12, queries=80)
    if "norm" in choice.options or "norm" not in option_names("attack", choice):
        return [choice]
    normed = [Choice.of(choice, norm=norm) for norm in _ORDERS]
    return [each for each in normed if _is_accepted(each)] or [choice]


def _is_accepted(choice: Choice) -> bool:
    try:
        return not refusal(lambda: make_attack(choice, {}))
    except Exception:
        return True  # its checks will say what is wrong


class _Toy(robcaps.Model):
    has_votes = True

    def scores_and_votes(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return (scores := self(images)).detach(), scores


class _Linear(_Toy):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.layer = nn.Linear(math.prod(_SHAPE), classes)
        self.layer.bias.data = -self.layer.weight.data.sum(1) / 2

    def forward(self, images: Tensor) -> Tensor:
        return self.layer(images.flatten(1))


class _Brittle(_Toy):
    """Class 0 wins only within a hair of one image. The linear part shows a gradient the way out."""

    def __init__(self) -> None:
        super().__init__()
        self.image = _images(1)

    def forward(self, images: Tensor) -> Tensor:
        change = (images - self.image).flatten(1)
        away = change.abs().sum(1) + 0.5 * change.sum(1) - 1e-3
        return torch.stack([-away, away], 1)


class _Fork(_Brittle):
    """Class 1 is a hair brighter than the image, and class 2 lies further off, the other way."""

    def forward(self, images: Tensor) -> Tensor:
        brighter = (images - self.image).flatten(1).sum(1)
        return torch.stack([0 * brighter, brighter - 1e-3, -brighter - 0.3, 0 * brighter - 9], 1)


def _images(count: int) -> Tensor:
    return 0.3 + 0.4 * torch.rand(count, *_SHAPE)


def _problem(count: int = 8, classes: int = 3) -> tuple[_Linear, Tensor, Tensor]:
    model, images = _Linear(classes), _images(count)
    return model, images, model(images).argmax(1)


def _made(choice: Choice) -> Attack[Any]:
    attack = make_attack(choice, {})[1]
    require(
        isinstance(attack, Attack) and isinstance(getattr(attack, "threat", None), robcaps.ThreatModel),
        "It is no `robcaps.Attack` with a threat model. Subclass `robcaps.GradientAttack` or `robcaps.PlainAttack`, "
        "or set `self.threat = robcaps.named_ball('linf')`.",
    )
    return attack


def _budget(choice: Choice) -> float:
    attack = _made(choice)
    usual = [_BUDGETS[attack.threat.name]] if attack.threat.name in _BUDGETS else None
    return max(attack.own_budgets(_SHAPE) or usual or attack.threat.default_budgets(_SHAPE))


def _attack(choice: Choice, model: nn.Module, images: Tensor, labels: Tensor, **options: Any) -> Found:
    """Run the attack, and judge what it returns again, without the core."""
    before, eps, order = images.clone(), _budget(choice), _ORDERS.get(_made(choice).threat.name)
    found = robcaps.attack(model, images, labels, choice, eps=eps, **options)
    prediction = model(found.adversarial).argmax(1)
    success = prediction == options["targets"] if "targets" in options else prediction != labels
    sizes = (found.adversarial - before).flatten(1).norm(order, 1) if order else found.distance[found.success]
    require(
        torch.equal(images, before)
        and found.adversarial.shape == images.shape
        and 0 <= found.adversarial.min() <= found.adversarial.max() <= 1
        and torch.equal(found.prediction, prediction)
        and torch.equal(found.success, success)
        and torch.equal(found.success, found.distance.isfinite())
        and (torch.cat([sizes, found.distance[found.success]]) <= eps * (1 + 1e-4)).all(),
        "The verdict does not fit the returned images. Write to nothing in the trial, and hand in candidates only "
        "through `trial.offer`, `trial.verify` and the value of `run`.",
    )
    return found


def _evaluate(choice: Choice, model: nn.Module, images: Tensor, labels: Tensor) -> Result:
    result = robcaps.evaluate(model, (images, labels), choice, eps=_budget(choice))
    stored = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    require(Result.from_dict(stored).to_dict() == stored, "Its result changes when stored. Report only JSON's types.")
    return result


@CHECKS.rule(
    "Return one candidate for each sample, through `self.threat.project`, for any number of images and classes.",
    [(8, 2), (8, 3), (1, 3), (6, 12)],
)
def returns_what_it_reports(choice: Choice, count: int, classes: int) -> None:
    problem = _problem(count, classes)
    found, result = _attack(choice, *problem), _evaluate(choice, *problem)
    require(
        result.records.survives(_budget(choice)).tolist() == (~found.success).tolist(),
        "Two runs with one seed disagree. Draw from `trial.generators`, and keep no state between runs.",
    )


@CHECKS.rule("Take scores from the trial, which gives float32.", [(torch.float64,), (torch.bfloat16,)])
def takes_scores_of_any_float_type(choice: Choice, dtype: torch.dtype) -> None:
    model, images, labels = _problem(4)
    model.register_forward_hook(lambda module, inputs, scores: scores.to(dtype))
    _attack(choice, model, images, labels)


@CHECKS.rule("Allow for no success at all, and make findings with `robcaps.Finding.of`, which keeps NaN out.")
def lets_all_survive(choice: Choice) -> None:
    model, images, _ = _problem(4)
    model.layer.bias.data[1] += 1000
    (point,) = _evaluate(choice, model, images, torch.ones(4, dtype=torch.long)).points
    require((point.robust_accuracy, point.success_rate) == (1, 0), "It claims a success. Leave verdicts to the trial.")


@CHECKS.rule("Allow for every sample being fooled at once: stop when no rows are left.")
def fools_a_model_that_any_change_fools(choice: Choice) -> None:
    model = _Brittle()
    result = _evaluate(choice, model, model.image.repeat(3, 1, 1, 1), torch.zeros(3, dtype=torch.long))
    require(
        (result.clean_accuracy, result.points[0].robust_accuracy, result.points[0].success_rate) == (1, 0, 1),
        "Samples survived that any change would fool. Return the perturbed images from `run`.",
    )


@CHECKS.rule("`findings` and `flags` are called even if `run` never is. Make findings with `robcaps.Finding.of`.")
def copes_with_a_model_that_is_always_wrong(choice: Choice) -> None:
    model, images, labels = _problem(4)
    (point,) = _evaluate(choice, model, images, (labels + 1) % 3).points
    require((point.robust_accuracy, point.success_rate) == (0, None), "It changed the records. Only read them.")


@CHECKS.rule("Aim at `trial.targets`, or raise a `robcaps.RobcapsError` in `__init__` when `options.targeted` is set.")
def aims_at_a_target_or_refuses(choice: Choice) -> str | None:
    model, images, labels = _problem(8, classes=4)
    targets = model(images).topk(2).indices[:, 1]
    if reason := refusal(lambda: _attack(choice, model, images, labels, targets=targets)):
        return reason
    if "gradients" in (attack := _made(choice)).needs or isinstance(attack, PlainAttack):
        fork = _Fork()
        found = _attack(choice, fork, fork.image, torch.tensor([0]), targets=torch.tensor([2]))
        require(found.success, "It missed a target within easy reach. Aim at `trial.targets`, as `trial.probe` does.")
    return None


@CHECKS.rule("Allow for batches of any size.")
def keeps_samples_independent(choice: Choice) -> None:
    model, images, labels = _problem(8)
    whole = _attack(choice, model, images, labels)
    kind, drew = type(_made(choice)), []
    run = kind.run

    def watched(attack: Attack[Any], trial: robcaps.Trial) -> Tensor:
        before, candidates = generator_states(images.device), run(attack, trial)
        drew.append(generator_states(images.device) != before)
        return candidates

    with mock.patch.object(kind, "run", watched):
        part = _attack(choice, model, images[:5], labels[:5], batch_size=2)
    require(
        not any(drew),
        "It draws from a global generator, so a sample's result depends on its batch. Use `trial.generators(rows)`.",
    )
    require(
        torch.equal(whole.success[:5], part.success),
        "A sample's result depends on its companions. Take norms, draws and stopping rules for each sample.",
    )


@CHECKS.rule("With early_stop=false no row ever leaves, so bound the loop by its steps.")
def is_no_weaker_at_full_strength(choice: Choice) -> None:
    problem = _problem(8)
    stopped, full = (_attack(choice, *problem, early_stop=stops) for stops in (True, False))
    require(
        (full.success >= stopped.success).all(),
        "With early_stop=false it loses successes. Pass every iterate to `trial.offer`, which keeps them.",
    )
