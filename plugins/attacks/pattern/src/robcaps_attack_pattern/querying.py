"""The one loop that spends queries, for every search."""

from abc import abstractmethod
from typing import TypeVar

import torch
from torch import Tensor

from robcaps_attack_pattern import QueryOptions
from robcaps_attack_pattern.findings import confidence_findings, note_confidence, query_findings
from robcaps_attack_pattern.search import Search
from robcaps_attack_pattern.threats import Overwriting
from robcaps_core import Attack, Finding, Outcome, RobcapsError, Trial
from robcaps_core.evaluation.queries import ask, pick
from robcaps_core.evaluation.victim import Victim

AnyQueryOptions = TypeVar("AnyQueryOptions", bound=QueryOptions)

_PARAMETERS_AT_ONCE = 2**24


class QueryAttack(Attack[AnyQueryOptions]):
    """Runs a `Search` in rounds. A round's width depends on the queries spent, never on the other samples."""

    threat: Overwriting

    def __init__(self, options: AnyQueryOptions) -> None:
        super().__init__(options)
        if options.draws > options.queries:
            raise RobcapsError(f"Each draw is a query, so draws={options.draws} needs at least as many queries.")

    @abstractmethod
    def width(self, spent: int) -> int:
        """How many candidates a sample gets in the round after its first `spent`."""

    @abstractmethod
    def parameter_count(self, budget: float) -> int:
        """The numbers that describe one candidate; 0 if the budget allows none."""

    @abstractmethod
    def start(self, trial: Trial, rows: Tensor, budget: float) -> Search: ...

    def examine(self, victim: Victim, images: Tensor, labels: Tensor) -> None:
        self._scores_are, self._draws, self.shape = victim.model.scores_are, victim.draws, images.shape[1:]
        self._widths: list[int] = []
        spent, allowed = 0, self.options.queries // self._draws
        while spent < allowed:
            self._widths.append(min(self.width(spent), allowed - spent))
            spent += self._widths[-1]
        self.passes = len(self._widths)

    def run(self, trial: Trial) -> Tensor:
        candidates = trial.images.clone()
        trial.note("queries", torch.arange(len(trial)), 0)
        for budget in trial.budgets.unique().tolist():
            if count := self.parameter_count(budget):
                at_once = max(1, _PARAMETERS_AT_ONCE // (count * max(self._widths)))
                for rows in (trial.budgets == budget).nonzero()[:, 0].split(at_once):
                    candidates[rows] = self._pursue(trial, self.start(trial, rows, budget))
        note_confidence(trial, candidates, self._scores_are)
        return candidates

    def findings(self, outcome: Outcome) -> list[Finding]:
        # Without early stopping every sample takes all its queries, which says nothing.
        queries = query_findings(outcome) if self.options.early_stop else []
        return confidence_findings(outcome, self._scores_are) + queries

    def _pursue(self, trial: Trial, search: Search) -> Tensor:
        """Spend each sample's queries until it falls, and return its strongest candidate."""
        live, rows, spent = torch.arange(len(search.rows), device=search.rows.device), search.rows, 0
        for width in self._widths:
            proposals = search.propose(live, spent, width)
            scores, margins = ask(trial, rows, proposals, search.render)
            margin, place = margins.max(1)
            leaders = pick(proposals, place)
            search.keep_leaders(live, leaders, margin)
            search.learn(live, proposals, scores)
            spent += width
            if not (margin >= 0).any():
                continue
            trial.note("queries", rows, spent * self._draws)
            hits = trial.reaches_goal(rows, pick(scores, place)).nonzero()[:, 0]
            if not len(hits):
                continue
            images = search.render(search.images[live[hits]], leaders[hits])
            trial.offer(rows[hits], images, torch.ones_like(hits, dtype=torch.bool))
            live = live[trial.standing[rows]]
            rows = search.rows[live]
            if not len(live):
                break
        trial.note("queries", rows, spent * self._draws)
        return search.render(search.images, search.best)
