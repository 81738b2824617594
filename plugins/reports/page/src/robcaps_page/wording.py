"""Figures and lists in words."""

import math
from collections.abc import Iterable, Sequence
from statistics import stdev

from robcaps_core import Figure
from robcaps_core.evaluation.metrics import averaged
from robcaps_page.parts import Entry

NOTHING = "–"


def measured(seeds: Sequence[Figure], *, is_share: bool = True) -> Entry:
    """The mean, ± the standard deviation over seeds, and the interval. Shares are in percent."""
    value, low, high = averaged(seeds)
    if value is None:
        return Entry(NOTHING)

    def number(amount: float, digits: int = 3) -> str:
        if not math.isfinite(amount):
            return "∞" if amount > 0 else "−∞"
        if is_share:
            return f"{100 * amount:.1f}"
        return f"{amount:,.0f}" if abs(amount) >= 10 ** (digits - 1) - 0.5 else f"{amount:#.{digits}g}"

    spread = f" ± {number(stdev(seed.value or 0.0 for seed in seeds), 2)}" if len(seeds) > 1 else ""
    return Entry(number(value) + spread, f"{number(low)}{'–' if low >= 0 else ' to '}{number(high)}")


def reading(seeds: Iterable[int]) -> str:
    """How to read what `measured` gives for so many seeds."""
    if max(counts := set(seeds)) == 1:
        return "with 95% intervals"
    return f"as mean ± standard deviation over {span(counts, 'seed')}, with 95% intervals"


def points(difference: float) -> str:
    return f"{100 * difference:+.1f}".replace("-", "−")


def p_value(chance: float) -> str:
    return "< 0.001" if chance < 0.001 else f"{chance:.3f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def span(counts: Iterable[int], noun: str) -> str:
    least, *_, most = sorted(2 * list(counts))
    return (f"{least:,} to " if least < most else "") + counted(most, noun)


def listed(names: Iterable[str]) -> str:
    *others, last = dict.fromkeys(names)
    return f"{', '.join(others)} and {last}" if others else last
