"""`robcaps run`: its work."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from robcaps.cli.gains import show_gains
from robcaps.cli.lineup import Entrant, Lineup
from robcaps.cli.out_folder import write_out
from robcaps.cli.result_tables import show_results
from robcaps.cli.settings import Settings
from robcaps.cli.terminal import chatter_to_stderr, show_json
from robcaps_core import Choice, Result, RobcapsError, distributed, evaluate, storage, worst_case
from robcaps_core.evaluation import request
from robcaps_core.evaluation.worst_case import worst_case_key
from robcaps_core.progress import listener

_STORE = ".store"


def run_attacks(attacks: Sequence[Choice], settings: Settings, options: dict[str, Any]) -> None:
    results: list[Result] = []
    compared: list[tuple[Result, Result]] = []
    try:
        with chatter_to_stderr():
            lineup = Lineup(settings, options)
            baselines = _baselines(lineup) if options["defences"] and not options["no_baseline"] else {}
            _check(lineup, [*lineup.entrants, *baselines.values()], attacks, options["out"])
            store = Path(options["out"], _STORE) if options["out"] else None
            defended = [
                list(_kept(_evaluations(lineup, entrant, attacks, store), results)) for entrant in lineup.entrants
            ]
            for position, baseline in baselines.items():
                undefended = _kept(_evaluations(lineup, baseline, attacks, store), results)
                compared += zip(defended[position], undefended, strict=True)
    finally:
        # What was finished is given even when a later model fails or is interrupted.
        if results and not distributed.rank():
            _deliver(results, compared, options)


def _baselines(lineup: Lineup) -> dict[int, Entrant]:
    """The undefended models that can be had, by the position of the defended one."""
    baselines = {}
    for position, entrant in enumerate(lineup.entrants):
        if baseline := lineup.baseline(entrant):
            baselines[position] = baseline
        else:
            listener().note(f"{entrant.request.weights} holds the defence, so there is no undefended model to compare.")
    return baselines


def _check(lineup: Lineup, entrants: Sequence[Entrant], attacks: Sequence[Choice], out: str | None) -> None:
    """Refuse all that can be refused, before any model is trained."""
    for name, attacker in (request.make_attack(attack, {}) for attack in attacks):
        try:
            request.read_budgets(lineup.eps, attacker, lineup.test)
        except RobcapsError as error:
            if len(attacks) == 1:
                raise
            raise RobcapsError(f"For {name}: {error}") from error
        for entrant in entrants:
            request.check_attack_fits(name, attacker, entrant.preview)
    if out and not distributed.rank():
        storage.writable_folder(out)


def _evaluations(lineup: Lineup, entrant: Entrant, attacks: Sequence[Choice], store: Path | None) -> Iterator[Result]:
    """One model's result under each attack, and then its worst cases."""
    model, groups = lineup.trained(entrant), defaultdict(list)
    for attack in attacks or (None,):
        result = evaluate(model, lineup.test, attack, store=store, **lineup.keywords)
        groups[worst_case_key(result)].append(result)
        yield result
    yield from (worst_case(group) for group in groups.values() if len(group) > 1)


def _kept(results: Iterator[Result], finished: list[Result]) -> Iterator[Result]:
    for result in results:
        finished.append(result)
        yield result


def _deliver(results: Sequence[Result], compared: Sequence[tuple[Result, Result]], options: dict[str, Any]) -> None:
    stored = [result.to_dict() for result in results]
    if options["as_json"]:
        show_json(stored)
    else:
        show_results(results)
        show_gains(compared)
    if options["out"]:
        write_out(options["out"], "results", stored, lambda report, folder: report.of_results(results, folder))
