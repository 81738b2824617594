"""Paired tests between the models that met one attack on one test set."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from robcaps_core import Result
from robcaps_core.evaluation.comparison import Comparison, compare, holm, same_images
from robcaps_page.series import Results, budgets, grouped, threat

LEVEL = 0.05


@dataclass(frozen=True)
class Match:
    """One test. `ahead` has the higher accuracy, which need not mean anything."""

    ahead: Results
    behind: Results
    eps: float | None
    comparison: Comparison
    adjusted: float = 1.0  # the p-value, allowing for every other test of the contest

    @property
    def is_shown(self) -> bool:
        return self.adjusted < LEVEL and self.comparison.seeds_agree

    @property
    def verdict(self) -> str:
        if self.is_shown:
            return "more accurate" if self.eps is None else "more robust"
        return "depends on the seed" if self.adjusted < LEVEL else "not shown"


@dataclass(frozen=True)
class Contest:
    rivals: Sequence[Results]
    matches: Sequence[Match]
    unpaired: Sequence[tuple[Results, Results]]  # those with no images or no budget in common

    @property
    def levels(self) -> list[float | None]:
        return sorted({match.eps for match in self.matches}, key=lambda eps: eps or 0.0)


def contests(series: Sequence[Results]) -> list[Contest]:
    groups = grouped(series, lambda item: (item.data, item.attack, threat(item))).values()
    return [_contest(rivals) for rivals in groups if len(rivals) > 1]


def _contest(rivals: Sequence[Results]) -> Contest:
    matches, unpaired = [], []
    for first, second in itertools.combinations(rivals, 2):
        ours, theirs = _paired(first, second)
        shared = [eps for eps in budgets(first) if eps and eps in budgets(second)]
        if not ours or (budgets(first) and not shared):
            unpaired.append((first, second))
            continue
        for eps in (None, *shared):
            forward = compare(ours, theirs, eps)
            is_ahead = forward.difference >= 0
            matches.append(
                Match(first, second, eps, forward)
                if is_ahead
                else Match(second, first, eps, compare(theirs, ours, eps))
            )
    adjusted = holm([match.comparison.p_value for match in matches])
    return Contest(rivals, [replace(match, adjusted=p) for match, p in zip(matches, adjusted, strict=True)], unpaired)


def _paired(first: Results, second: Results) -> tuple[list[Result], list[Result]]:
    """Results on the same images, each used once. Equal seeds are paired first."""
    pairs: dict[int, int] = {}
    for ours, theirs in sorted(itertools.product(first.seeds, second.seeds), key=lambda seeds: seeds[0] != seeds[1]):
        if ours not in pairs and theirs not in pairs.values() and same_images(first.seeds[ours], second.seeds[theirs]):
            pairs[ours] = theirs
    return [first.seeds[seed] for seed in pairs], [second.seeds[seed] for seed in pairs.values()]
