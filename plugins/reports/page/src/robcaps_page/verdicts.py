"""What the paired tests allow the page to say."""

import string
from collections.abc import Iterator, Sequence

from robcaps_core.evaluation.labels import budget_label
from robcaps_page.contests import LEVEL, Contest, Match
from robcaps_page.parts import Entry, Sheet, Statement, Statements
from robcaps_page.series import Results, grouped, threat
from robcaps_page.wording import NOTHING, counted, listed, p_value, points

_MOST_NAMED = 3
_METHOD = (
    "Exact paired tests on the same images, with Holm's adjustment over all the pairs and budgets of one attack on one "
    f"test set. A lead counts when the adjusted p is below {LEVEL} and every seed has the same model ahead."
)


def headlines(contests: Sequence[Contest]) -> list[Statements]:
    statements = [statement for contest in contests for statement in (*_headline(contest), *_unpaired(contest))]
    return [Statements(statements)] if statements else []


def ranking_sheets(contests: Sequence[Contest]) -> Iterator[Sheet]:
    """For a crowd, whom each model is shown to beat."""
    crowds = [item for item in contests if len(item.rivals) > _MOST_NAMED and any(m.is_shown for m in item.matches)]
    for contest in crowds:
        letters = {rival: _letter(place) for place, rival in enumerate(contest.rivals)}
        wins = grouped((match for match in contest.matches if match.is_shown), lambda match: (match.ahead, match.eps))
        rows = [
            [
                letter,
                rival.marked,
                *(
                    " ".join(letters[won.behind] for won in wins.get((rival, eps), [])) or NOTHING
                    for eps in contest.levels
                ),
            ]
            for rival, letter in letters.items()
        ]
        columns = ["", "Model", *(_level(contest.rivals[0], eps) for eps in contest.levels)]
        caption = f"Each cell lists the models that this one is shown to lead. {_METHOD}"
        yield Sheet(f"Who leads whom {_scene(contest)}", caption, columns, rows, is_folded=len(crowds) > 2)


def match_sheets(contests: Sequence[Contest]) -> Iterator[Sheet]:
    rows = [
        [
            match.ahead.data,
            match.ahead.attack or NOTHING,
            _level(match.ahead, match.eps),
            match.ahead.marked,
            match.behind.marked,
            Entry(points(match.comparison.difference), " to ".join(map(points, match.comparison.interval))),
            _over_seeds(match),
            p_value(match.adjusted),
            match.verdict,
        ]
        for contest in contests
        for match in sorted(contest.matches, key=lambda match: match.eps or 0.0)
    ]
    if rows:
        columns = ["Images", "Attack", "Budget", "Ahead", "Behind", "Lead", "Over seeds", "Adjusted p", "Verdict"]
        caption = (
            f"Leads in points{_shared_scene(contests)}, with 95% intervals that are not adjusted, and the least and "
            f"greatest lead of any seed. {_METHOD}"
        )
        sheet = Sheet("Every paired test", caption, columns, rows, is_folded=True)
        is_repeated = any(len(match.comparison.per_seed) > 1 for contest in contests for match in contest.matches)
        yield sheet.without_uniform("Images", "Attack", *([] if is_repeated else ["Over seeds"]))


def _headline(contest: Contest) -> Iterator[Statement]:
    """The model with most wins, at the budget that tells most models apart."""
    is_attacked = bool(contest.rivals[0].attack)
    matches = [match for match in contest.matches if (match.eps is not None) == is_attacked]
    scene = _scene(contest)[:1].upper() + _scene(contest)[1:]
    if not (shown := [match for match in matches if match.is_shown]):
        if matches:
            widest = max(matches, key=lambda match: match.comparison.difference)
            claim = f"{scene}, no model is shown to be more {'robust' if is_attacked else 'accurate'} than another."
            yield Statement(claim, _nearest_miss(widest))
        return
    at_level = max(grouped(shown, lambda match: match.eps).values(), key=_weight)
    wins = max(grouped(at_level, lambda match: match.ahead).values(), key=_weight)
    closest = min(wins, key=lambda match: match.comparison.difference)
    leader, others = closest.ahead, len(contest.rivals) - 1
    if len(wins) <= _MOST_NAMED:
        beaten = listed(match.behind.model for match in wins)
    else:
        beaten = f"{'all' if len(wins) == others else f'{len(wins)} of the'} {others} other models"
    evidence = [f"It leads{f' {closest.behind.model}' * (len(wins) > 1)} by {_lead(closest)}."]
    if level := [
        rival for rival in contest.rivals if rival is not leader and all(won.behind is not rival for won in wins)
    ]:
        names = listed(rival.model for rival in level) if len(level) <= _MOST_NAMED else f"the other {len(level)}"
        evidence.append(f"No lead over {names} is shown.")
    if losses := [match for match in shown if match.behind is leader]:
        loss = max(losses, key=lambda match: match.comparison.difference)
        evidence.append(f"But{_at(loss)}, {loss.ahead.model} leads it by {_lead(loss)}.")
    if flagged := [item.model for item in (leader, *(won.behind for won in wins)) if item.is_flagged]:
        evidence.append(f"Mind the flags on {listed(flagged) if len(flagged) <= _MOST_NAMED else 'these models'}.")
    yield Statement(f"{scene}{_at(closest)}, {leader.model} is {closest.verdict} than {beaten}.", " ".join(evidence))


def _nearest_miss(match: Match) -> str:
    if not match.comparison.difference:
        return "Their accuracies are equal."
    reason = ", but not every seed agrees" if match.adjusted < LEVEL else ""
    return f"The widest gap is {match.ahead.model} over {match.behind.model}{_at(match)}: {_lead(match)}{reason}."


def _unpaired(contest: Contest) -> Iterator[Statement]:
    if contest.unpaired:
        first, second = contest.unpaired[0]
        more = f", nor {counted(len(contest.unpaired) - 1, 'more pair')}" * (len(contest.unpaired) > 1)
        claim = f"{first.model} is not compared with {second.model} {_scene(contest)}{more}."
        yield Statement(claim, "A paired test needs the same images and a budget in common.")


def _weight(matches: Sequence[Match]) -> tuple[int, float]:
    return len(matches), sum(match.comparison.difference for match in matches)


def _lead(match: Match) -> str:
    found = match.comparison
    seeds = f"{_over_seeds(match)} over {len(found.per_seed)} seeds" if len(found.per_seed) > 1 else "one seed"
    chance = p_value(match.adjusted)
    return (
        f"{100 * found.difference:.1f} points (95% interval {' to '.join(map(points, found.interval))}; "
        f"adjusted p {'' if '<' in chance else '= '}{chance}; {seeds})"
    )


def _over_seeds(match: Match) -> str:
    leads = match.comparison.per_seed
    return f"{points(min(leads))} to {points(max(leads))}" if len(leads) > 1 else NOTHING


def _scene(contest: Contest) -> str:
    first = contest.rivals[0]
    return f"on {first.data}" + f" under {first.attack}" * bool(first.attack)


def _shared_scene(contests: Sequence[Contest]) -> str:
    """What the columns that `match_sheets` drops would have said."""
    firsts = [contest.rivals[0] for contest in contests if contest.matches]
    data, attacks = {first.data for first in firsts}, {first.attack for first in firsts}
    is_one_attack = len(attacks) == 1 and firsts[0].attack != ""
    return f" on {firsts[0].data}" * (len(data) == 1) + f" under {firsts[0].attack}" * is_one_attack


def _level(series: Results, eps: float | None) -> str:
    return "Clean" if eps is None else f"{threat(series)} {budget_label(eps)}"


def _at(match: Match) -> str:
    return "" if match.eps is None else f" at {threat(match.ahead)} budget {budget_label(match.eps)}"


def _letter(place: int) -> str:
    return string.ascii_uppercase[place % 26] + str(place // 26 or "")
