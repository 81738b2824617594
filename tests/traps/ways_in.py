"""Every registered attack at its shortest, and every function that takes a model and data."""

import dataclasses
import itertools
import math

import pytest
import torch
from torch import nn

import robcaps
from robcaps_core.evaluation.request import make_attack
from robcaps_core.plugins.registry import registry

SHAPE = (3, 10, 8)
_SHORT = {"steps": 3, "queries": 30, "draws": 1, "searches": 1, "curve_steps": 0}
_EXPORTS = itertools.count()


def _shortest(plugin):
    declared = {field.name for field in dataclasses.fields(plugin.options)}
    for names in (declared & _SHORT.keys(), declared & _SHORT.keys() - {"steps"}):
        choice = robcaps.Choice(plugin.name, precision="float32", **{name: _SHORT[name] for name in names})
        try:
            make_attack(choice, {})
        except robcaps.RobcapsError:
            continue
        return choice
    return robcaps.Choice(plugin.name)


ATTACKS = [_shortest(plugin) for plugin in registry().of_kind("attack")]
every_attack = pytest.mark.parametrize("choice", ATTACKS, ids=lambda choice: choice.name)


def needs(choice):
    return make_attack(choice, {})[1].needs


def budget(choice):
    """One at which some of `problem`'s samples fall, or the attack's own."""
    attack = make_attack(choice, {})[1]
    return max(attack.own_budgets(SHAPE) or [{"linf": 2 / 255, "l2": 0.1}[attack.threat.name]])


def problem(count=6):
    """A linear model whose weights half precision holds, 8-bit images, and the labels that it gives them."""
    generator = torch.Generator().manual_seed(1)
    model = nn.Sequential(nn.Flatten(), nn.Linear(math.prod(SHAPE), 3))
    weight = torch.randint(-8, 9, (3, math.prod(SHAPE)), generator=generator) / 64
    model.load_state_dict({"1.weight": weight, "1.bias": -weight.sum(1) / 2})
    images = torch.randint(80, 176, (count, *SHAPE), generator=generator) / 255
    images[:, 0, 0, :2] = torch.tensor([0.0, 1.0])
    return model, images, model(images).argmax(1)


class Voting(robcaps.Model):
    """Any module, with its scores for votes."""

    has_votes = True

    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, images):
        return self.module(images)

    def scores_and_votes(self, images):
        return (scores := self(images)).detach(), scores


def fit_for(choice, module):
    return Voting(module) if "votes" in needs(choice) else module


def evaluate(model, data, choice, folder, **keywords):
    return robcaps.evaluate(model, data, choice, **keywords).records.fooled_as.tolist()


def attack(model, data, choice, folder, **keywords):
    return robcaps.attack(model, *data, choice, **keywords).prediction.tolist()


def transfer(model, data, choice, folder, **keywords):
    matrix = robcaps.transfer({"one": model, "other": model}, data, choice, **keywords)
    return [source.prediction.tolist() for source in matrix.sources.values()]


def export(model, data, choice, folder, **keywords):
    saved = robcaps.export(data, folder / f"{next(_EXPORTS)}.npz", model, choice, **keywords)
    return saved.manifest["records"]["prediction"]


def train(model, data, choice, folder, **keywords):
    trained = robcaps.train(model, data, epochs=2)
    return robcaps.evaluate(trained, data).records.prediction.tolist()


ATTACKING = (evaluate, attack, transfer, export)
