"""`robcaps transfer`: its work."""

from typing import Any

from robcaps.cli.lineup import Lineup
from robcaps.cli.out_folder import write_out
from robcaps.cli.result_tables import attack_title, percent, share_with_interval, show_remarks
from robcaps.cli.settings import Settings
from robcaps.cli.terminal import chatter_to_stderr, show, show_json, table
from robcaps_core import Choice, Transfer, distributed, storage, transfer
from robcaps_core.evaluation.labels import model_labels
from robcaps_core.evaluation.metrics import proportion
from robcaps_core.evaluation.request import make_attack
from robcaps_core.evaluation.transfer import check_transfer

_TARGETS_ACROSS = 3


def transfer_examples(attack: Choice, settings: Settings, options: dict[str, Any]) -> None:
    with chatter_to_stderr():
        lineup = Lineup(settings, options)
        previews = [entrant.preview for entrant in lineup.entrants]
        check_transfer(previews, *make_attack(attack, {}), lineup.eps, lineup.test, lineup.samples)
        if options["out"] and not distributed.rank():
            storage.writable_folder(options["out"])
        matrix = transfer(list(map(lineup.trained, lineup.entrants)), lineup.test, attack, **lineup.keywords)
    if distributed.rank():
        return
    stored = matrix.to_dict()
    if options["as_json"]:
        show_json(stored)
    else:
        _show(matrix)
    if options["out"]:
        write_out(options["out"], "transfer", stored, lambda report, folder: report.of_transfer(matrix, folder))


def _show(matrix: Transfer) -> None:
    clean, source = list(matrix.clean.values()), next(iter(matrix.sources.values()))
    show(f"Transfer of {attack_title(source.attack)} on {clean[0].dataset['name']}", style="bold")
    show(f"On the same {clean[0].samples:,} images, with 95% intervals")
    show()
    letters = {name: _letter(position) for position, name in enumerate(matrix.names)}
    rows = [
        [letter, model, share_with_interval(proportion(result.records.correct))]
        for letter, model, result in zip(letters.values(), model_labels(clean), clean, strict=True)
    ]
    show(table(["", "Model", "Clean accuracy"], rows, numbers_from=2))
    for budget in matrix.budgets:
        for start in range(0, len(letters), _TARGETS_ACROSS):
            show()
            _show_cells(matrix, budget, matrix.names[start : start + _TARGETS_ACROSS], letters)
    show()
    show("success: the share of the target's correct images that fool it", style="dim")
    show("transfer: the same, among the examples that fool their source", style="dim")
    for name, reason in matrix.skipped.items():
        show(f"{letters[name]} is only a target: {reason}", style="dim")
    flags = [f"{flag} (model {letters[name]})" for name, result in matrix.clean.items() for flag in result.flags]
    show_remarks(dict.fromkeys(note for result in clean for note in result.dataset["notes"]), flags + matrix.flags)


def _show_cells(matrix: Transfer, budget: float, targets: list[str], letters: dict[str, str]) -> None:
    rows = []
    for source in matrix.sources:
        cells = [matrix.cell(source, target, budget) for target in targets]
        rows += [
            [f"from {letters[source]}: accuracy", *(share_with_interval(cell.accuracy) for cell in cells)],
            [
                "success, transfer",
                *(f"{percent(cell.success_rate.value, 1)}, {percent(cell.transfer_rate.value, 1)}" for cell in cells),
            ],
        ]
    headings = [matrix.budget_title(budget), *(f"on {letters[target]}" for target in targets)]
    show(table(headings, rows, numbers_from=0))


def _letter(position: int) -> str:
    return chr(ord("A") + position % 26) + (str(position // 26) if position >= 26 else "")
