"""The attack `square`."""

from torch import Tensor

from robcaps_attack_square import SquareOptions
from robcaps_attack_square.search import SquareSearch
from robcaps_core import Attack, Ball, Finding, Outcome, Trial
from robcaps_core.evaluation.balls import named_ball
from robcaps_core.evaluation.metrics import median


class SquareAttack(Attack[SquareOptions]):
    threat: Ball
    infers_survivors = True

    def __init__(self, options: SquareOptions) -> None:
        super().__init__(options)
        self.threat, self.passes = named_ball(options.norm), options.queries

    def run(self, trial: Trial) -> Tensor:
        rows, queries = trial.open_rows(), self.options.queries
        search = SquareSearch(trial, self.threat, rows, self.options.first_area, pace=10_000 / queries)
        search.run(rows, queries)
        trial.note("queries", rows, search.spent[rows])
        return search.points

    def findings(self, outcome: Outcome) -> list[Finding]:
        spent = outcome.records.noted("queries")[outcome.records.fell]
        return [Finding.of("median-queries-to-succeed", median(spent))] if self.options.early_stop else []
