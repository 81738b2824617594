"""The attack `affine`."""

from collections.abc import Sequence
from dataclasses import fields

import torch
from torch import Tensor

from robcaps_attack_affine import AffineOptions, Limits
from robcaps_attack_affine.curves import accuracy_curves
from robcaps_attack_affine.search import Search
from robcaps_attack_affine.threat import AffineThreat
from robcaps_attack_affine.transforms import PARAMETERS
from robcaps_core import Attack, Choice, Finding, Outcome, Trial
from robcaps_core.evaluation.queries import ask, pick
from robcaps_core.plugins.registry import registry

_HUGE = 1e30  # stands for a margin that is not finite
_USUAL_ROUNDS = 80


class AffineAttack(Attack[AffineOptions]):
    threat: AffineThreat
    infers_survivors = False  # a larger budget has other corners, and its search can miss what lies within
    may_round = True

    def __init__(self, options: AffineOptions) -> None:
        super().__init__(options)
        limits = {field.name: getattr(options, field.name) for field in fields(Limits)}
        self.threat = registry().create("threat", Choice("affine", **limits))
        self.passes = min(options.queries, _USUAL_ROUNDS)

    def own_budgets(self, shape: Sequence[int]) -> Sequence[float]:
        return self.threat.default_budgets(shape)

    def run(self, trial: Trial) -> Tensor:
        free = self.threat.transforms.free.nonzero()[:, 0].to(trial.budgets.device)
        to_parameters = torch.eye(len(PARAMETERS)).to(trial.budgets)[free]

        def candidates(rows: Tensor, points: Tensor) -> Tensor:
            return (points * trial.budgets[rows].view(-1, 1, 1)) @ to_parameters

        search, everyone = Search(trial, len(free), self.options.queries), trial.open_rows()
        rows, offered = everyone, trial.budgets.new_zeros(len(trial), len(PARAMETERS))
        while len(rows) and search.queries < self.options.queries:
            points = search.propose(rows)
            tried = candidates(rows, points)
            scores, margins = ask(trial, rows, tried)
            search.record(rows, points, margins.clamp(-_HUGE, _HUGE).double())
            if trial.stops_early:
                closest, place = margins.max(1)
                leaves = search.hopeless(rows) if self.options.give_up else torch.zeros_like(rows, dtype=torch.bool)
                if not (leaves | (closest >= 0)).any():
                    continue
                trial.note("queries", rows, search.queries)
                offered[rows] = best = pick(tried, place)
                rows = rows[~(leaves | trial.offer(rows, best, trial.reaches_goal(rows, pick(scores, place))))]

        trial.note("queries", rows, search.queries)
        worst = torch.where(trial.standing[:, None], candidates(everyone, search.best[:, None])[:, 0], offered)
        for name, values in zip(PARAMETERS, self.threat.transforms.scored(worst).T, strict=True):
            trial.note(name, everyone, values)
        return worst

    def findings(self, outcome: Outcome) -> list[Finding]:
        return accuracy_curves(outcome, self.threat, self.options.curve_steps)
