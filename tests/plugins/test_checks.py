"""Each contract check fails on a plugin that breaks it, and our own plugins pass."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy
import pytest
import torch
from torch import nn

import robcaps
from robcaps import Capsules, Figure, Finding, Recipe, Split, testing
from robcaps.plugin_kit.contracts import declaration
from robcaps.testing import ContractError, contract_checks
from robcaps_core.plugins.registry import registry
from tests.toys import registered


class Attack(robcaps.GradientAttack):
    def run(self, trial):
        probe = trial.probe(torch.arange(len(trial)), trial.images, self)
        return self.threat.project(trial.images, trial.images + self.threat.steepest(probe.gradient), trial.budgets)


class Model(robcaps.Model):
    def __init__(self, spec, options):
        super().__init__()
        self.layer = nn.Linear(math.prod(spec.shape), spec.classes)

    def forward(self, images):
        return self.layer(images.flatten(1))


class Routing(robcaps.Routing):
    def __init__(self, layer, options):
        super().__init__(layer, options)
        self.linear = nn.Linear(layer.child_size, layer.parents * layer.parent_size)

    def forward(self, children):
        return Capsules(self.linear(children.poses.mean(1)).unflatten(1, (self.layer.parents, -1)))


class Dataset(robcaps.Dataset):
    def load(self, split):
        images = torch.rand(8, 1, 5, 5, generator=torch.Generator().manual_seed(len(split)))
        return Split(images, torch.arange(8) % 2, ("a", "b"))


class Metric(robcaps.Metric):
    def measure(self, records, budget):
        return robcaps.proportion(records.survives(budget))


class Around(robcaps.Model):
    def __init__(self, model, change=lambda images: images):
        super().__init__()
        self.model, self.change, self.scores_are, self.scale = model, change, model.scores_are, 1.0

    def forward(self, images):
        return self.scale * self.model(self.change(images))


class Defence(robcaps.Defence):
    def wrap(self, model):
        return Around(model)


SOUND = {base.__name__.lower(): base for base in (Attack, Model, Routing, Dataset, Metric, Defence)}
TURNS = itertools.count()


def after(method, change):
    """An override that passes the sound method's value, and then its arguments, through `change`."""
    return {method: lambda self, *given: change(getattr(super(type(self), self), method)(*given), *given)}


def untargeted(self, scores, labels, targets):
    return robcaps.margin(scores, labels, None)


def moving_the_clean_images(self, trial):
    trial.images += 0.1
    return trial.images


def through_numpy(self, victim, images, labels):
    victim.judge(images, torch.arange(len(images))).numpy()


def without_threat(self, options):
    robcaps.Attack.__init__(self, options)


def with_a_spare_weight(self, spec, options):
    Model.__init__(self, spec, options)
    self.spare = nn.Linear(1, 1)


def with_a_wide_kernel(self, spec, options):
    Model.__init__(self, spec, options)
    self.register_forward_pre_hook(lambda _, inputs: nn.functional.max_pool2d(inputs[0], 5) is None or None)


def forgetful(self, model):
    wrapper = Around(model)
    wrapper.scores_are = "logits"
    return wrapper


def idle(self, trial):
    return trial.images.clone()


def finding(value):
    return {"findings": lambda self, outcome: [Finding("mine", value(outcome.records), [None, None])]}


# The kind, words of the rule's title, what is overridden in the sound plugin, and words of the message.
FAULTS = [
    ("attack", "what it reports", after("run", lambda found, trial: found + 0.01), "exceeded its budget.*project"),
    ("attack", "what it reports", {"run": moving_the_clean_images}, "the trial"),
    ("attack", "what it reports", {"__init__": without_threat}, "named_ball"),
    (
        "attack",
        "what it reports",
        after("run", lambda found, trial: found[:, :, 11, 10]),
        r"IndexError.*test_checks.py",
    ),
    (
        "attack",
        "what it reports",
        after("run", lambda found, trial: [found, trial.images][next(TURNS) % 2]),
        "disagree",
    ),
    ("attack", "any float type", {"examine": through_numpy}, "BFloat16.*Take scores from the trial"),
    ("attack", "all survive", finding(lambda records: records.distance[records.fell].min()), "no success at all"),
    ("attack", "any change fools", {"run": idle}, "Return the perturbed images"),
    ("attack", "always wrong", finding(lambda records: 1 / int(records.correct.sum())), "even if `run` never is"),
    ("attack", "a target", {"objective": untargeted}, "Aim at `trial.targets`"),
    ("attack", "independent", after("run", lambda found, trial: found + 0 * torch.rand(1)), "trial.generators"),
    ("attack", "independent", after("run", lambda found, trial: found + 0 * numpy.random.rand()), "trial.generators"),
    (
        "attack",
        "independent",
        after("run", lambda found, trial: found if len(trial) > 5 else trial.images),
        "companions",
    ),
    (
        "attack",
        "full strength",
        after("run", lambda found, trial: found if trial.stops_early else trial.images),
        "offer",
    ),
    ("model", "trains", after("forward", lambda scores, images: scores.repeat(1, 2)), "spec.classes"),
    ("model", "trains", {"__init__": with_a_spare_weight}, "reaches spare.weight"),
    ("model", "trains", after("forward", lambda scores, images: scores - scores.mean(0)), "batch statistics"),
    ("model", "trains", after("forward", lambda scores, images: scores.squeeze()), "squeeze"),
    ("model", "trains", {"forward": lambda self, images: Model.forward(self, images.round())}, "for_search"),
    ("model", "tiny images", {"__init__": with_a_wide_kernel}, "require_side"),
    ("model", "recipes", {"recipes": lambda self, task: {"fast": Recipe()}}, "`quick`"),
    ("model", "recipes", {"recipes": lambda self, task: {"quick": Recipe(flip=True)}}, "task.mirrors"),
    ("model", "recipes", {"recipes": lambda self, task: {"quick": Recipe(epochs=0)}}, "must be at least"),
    ("model", "recipes", {"__init__": lambda self, spec, options: spec.require_side(999, "It")}, "every shape"),
    (
        "routing",
        "maps children",
        after("forward", lambda parents, children: parents.poses),
        "return `robcaps.Capsules`",
    ),
    ("routing", "maps children", after("forward", lambda _, children: children.activations.sum()), "presence"),
    ("routing", "maps children", {"mean_votes": lambda self, children: children.poses}, "Average over the children"),
    ("routing", "independent", after("forward", lambda found, _: Capsules(found.poses.softmax(0))), "over the batch"),
    (
        "routing",
        "silent children",
        {"forward": lambda self, children: Routing.forward(self, Capsules(children.poses.square().sqrt()))},
        "small constant",
    ),
    ("routing", "in a model", after("forward", lambda found, children: children.poses.view(-1, 6, 7)), "any sizes"),
    ("dataset", "images and labels", after("load", lambda found, _: replace(found, images=255 * found.images)), "255"),
    ("dataset", "images and labels", after("load", lambda found, _: replace(found, labels=found.labels + 1)), "from 0"),
    ("dataset", "images and labels", after("load", lambda found, _: (found.images, found.labels)), "robcaps.Split"),
    (
        "dataset",
        "each time",
        after("load", lambda found, _: replace(found, images=torch.rand(8, 1, 5, 5))),
        "fixed seed",
    ),
    ("dataset", "overlap", {"load": lambda self, split: Dataset.load(self, "train")}, "100% of the test images"),
    ("dataset", "overlap", after("load", lambda found, split: replace(found, class_names=("a", split))), "class_names"),
    ("dataset", "defaults", {"budgets": {"linf": (2, 4, 8)}}, "2/255"),
    ("metric", "stored", after("measure", lambda figure, *_: figure.value), "robcaps.Figure"),
    ("metric", "stored", {"measure": lambda self, records, _: robcaps.mean(records.distance[records.fell])}, "None"),
    ("metric", "stored", after("measure", lambda figure, *_: Figure(figure.low, figure.value, 1)), "value, low, high"),
    ("metric", "only reads", after("measure", lambda figure, records, _: records.distance.sort() or figure), "copies"),
    ("metric", "order", {"measure": lambda self, records, _: robcaps.proportion(records.correct[:2])}, "all samples"),
    ("defence", "changes something", {"wrap": robcaps.Defence.wrap}, "spelling"),
    ("defence", "stored", {"loss": lambda self, step, inner: inner(step)[0]}, "the loss and the scores"),
    ("defence", "stored", {"wrap": forgetful}, "scores_are"),
    ("defence", "stored", {"calibrate": lambda self, wrapped, data: setattr(wrapped, "scale", 2.0)}, "buffers"),
    ("defence", "stored", {"wrap": lambda self, model: Around(model, torch.round)}, "for_search"),
]


class Undecorated(robcaps.Options):
    size: int = robcaps.option(1, "A number.")


@dataclass(frozen=True)
class Listed(robcaps.Options):
    sizes: frozenset = robcaps.option((), "Numbers.")


DECLARATIONS = [
    ("plain name", ("metric", "My Metric", "A toy.", Metric), "small letters"),
    ("plain name", ("metric", "toy", "", Metric), "one sentence"),
    ("options", ("metric", "toy", "A toy.", Metric, Undecorated), "@dataclass"),
    ("options", ("metric", "toy", "A toy.", Metric, Listed), "a type of bool"),
    ("options", ("attack", "toy", "A toy.", Attack), "robcaps.GradientOptions"),
    ("imported", ("attack", "toy", "A toy.", "nowhere:Attack", robcaps.GradientOptions), "cannot be imported"),
    ("imported", ("metric", "toy", "A toy.", "math:pi"), "is a float"),
]


def toy(kind, overrides):
    options = robcaps.GradientOptions if kind == "attack" else robcaps.Options
    return registered(kind, "toy", "A toy.", type("Toy", (SOUND[kind],), overrides), options)


def run(kind, name, title=""):
    checks = [check for check in contract_checks(kind, name) if title in check.rule.title]
    assert checks
    return [check() for check in checks]


@pytest.mark.parametrize("kind", [kind for kind in SOUND if kind != "routing"])
def test_the_sound_toys_pass(kind):
    with toy(kind, {}):
        assert not any(run(kind, "toy"))


def test_the_sound_routing_passes_alone():
    with toy("routing", {}):
        assert not any(run("routing", "toy", "children") + run("routing", "toy", "independent"))


@pytest.mark.parametrize(("kind", "title", "overrides", "message"), FAULTS)
def test_a_fault_fails_its_check(kind, title, overrides, message):
    with toy(kind, overrides), pytest.raises(ContractError, match=message):
        run(kind, "toy", title)


@pytest.mark.parametrize(("title", "arguments", "message"), DECLARATIONS)
def test_a_faulty_declaration_fails_its_check(title, arguments, message):
    with registered(*arguments) as name, pytest.raises(ContractError, match=message):
        run(arguments[0], name, title)


def test_a_declaration_that_imports_torch_fails_its_check(install):
    source = "import robcaps\nrobcaps.register(robcaps.Plugin('report', 'toy', 'A toy.', dict))\nimport sys\n"
    install("outside", source + "sys.modules.setdefault('torch', sys)")  # as good as importing it, and quicker
    with pytest.raises(ContractError, match="give the target as text"):
        run("report", "toy", "without torch")


def test_every_rule_has_a_fault_above():
    for kind, contract in testing._CONTRACTS.items():
        for rule in contract.CHECKS:
            assert any(each == kind and title in rule.title for each, title, _, _ in FAULTS), rule.title
    for rule in declaration.CHECKS:
        assert any(title in rule.title for title in ["without torch", *(row[0] for row in DECLARATIONS)])


@pytest.mark.parametrize(
    ("kind", "name"),
    [(kind, plugin.name) for kind in ("metric", "defence") for plugin in registry().of_kind(kind)]
    + [("dataset", "mnist-5k")],
)
def test_ours_pass(kind, name):
    assert not any(run(kind, name))


def test_the_users_own_files_pass(tmp_path):
    images = numpy.random.default_rng(0).integers(256, size=(40, 6, 6), dtype=numpy.uint8)
    numpy.savez(tmp_path / "mine.npz", images=images, labels=numpy.arange(40) % 2)
    assert not any(run("dataset", robcaps.Choice("files", path=str(tmp_path / "mine.npz"))))
