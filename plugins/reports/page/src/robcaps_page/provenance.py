"""What was measured, with what, and where."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from robcaps_core import Result, Transfer
from robcaps_core.evaluation.compendium import Cell
from robcaps_core.evaluation.transfer_result import Source
from robcaps_page.caveats import results_of
from robcaps_page.parts import Section, Sheet
from robcaps_page.series import grouped
from robcaps_page.wording import NOTHING

_HASH = 12
_SAID_ELSEWHERE = ("name", "threat", "needs", "minimises", "attacks")


def provenance_section(cells: Sequence[Cell]) -> Iterator[Section]:
    results = [result for cell in cells for result in results_of(cell)]
    if not results:
        return
    transfers = [cell.outcome for cell in cells if isinstance(cell.outcome, Transfer)]
    runs: list[Result | Source] = [
        *results,
        *(source for transfer in transfers for source in transfer.sources.values()),
    ]
    # A worst case only combines runs that are there already.
    runs = [run for run in runs if "attacks" not in run.attack]
    attacks = [(run.attack["name"], run.attack["threat"], _options(run.attack)) for run in runs if run.attack]
    places = grouped(runs, lambda run: (run.provenance["device"], _options(run.provenance["versions"], " ")))
    machines = [
        (*place, f"{len(group):,}", f"{sum(run.provenance['seconds'] for run in group):,.1f}")
        for place, group in places.items()
    ]
    hashed = f"Hashes are the first {_HASH} digits of SHA-256."
    model_columns = ["Model", "Options", "Routing", "Defence", "Training", "Parameters", "Weights", "Source"]
    sheets = [
        _sheet("Models", hashed, model_columns, list(map(_model, results))),
        _sheet(
            "Data",
            hashed,
            ["Data set", "Options", "Split", "Images", "Shape", "Seed", "Hash"],
            list(map(_data, results)),
        ),
        _sheet("Attacks", "Every option, as it was resolved.", ["Attack", "Threat", "Options"], attacks),
        _sheet("Machines", "Training is not counted.", ["Device", "Versions", "Runs", "Seconds"], machines),
    ]
    yield Section("Provenance", [sheet for sheet in sheets if sheet.rows], anchor="provenance")


def _sheet(title: str, caption: str, columns: list[str], rows: Sequence[tuple[str, ...]]) -> Sheet:
    sheet = Sheet(title, caption, columns, list(dict.fromkeys(rows)), is_folded=True)
    return sheet.without_uniform(
        *(name for name, *cells in zip(columns, *rows, strict=True) if set(cells) == {NOTHING})
    )


def _model(result: Result) -> tuple[str, ...]:
    model, training = result.model, result.model.get("training")
    return (
        model["name"],
        _options(model.get("options", {})),
        _choice(model["routing"]) if model.get("routing") else NOTHING,
        "; ".join(map(_choice, result.defence)) or NOTHING,
        f"{training['recipe']} recipe on {training['dataset']}, seed {training['seed']}" if training else "not known",
        f"{model['parameters']:,}",
        model["weights_sha256"][:_HASH],
        (model["source_sha256"] or NOTHING)[:_HASH],
    )


def _data(result: Result) -> tuple[str, ...]:
    data = result.dataset
    return (
        data["name"],
        _options(data["options"]),
        data["split"],
        f"{result.samples:,} of {data['size']:,}",
        "×".join(map(str, result.provenance["resolution"])),
        str(result.provenance["seed"]),
        data["samples_sha256"][:_HASH],
    )


def _choice(choice: Mapping[str, Any]) -> str:
    return choice["name"] + f" ({_options(choice['options'])})" * bool(choice["options"])


def _options(options: Mapping[str, Any], joint: str = "=") -> str:
    shown = (f"{key}{joint}{_value(value)}" for key, value in options.items() if key not in _SAID_ELSEWHERE)
    return ", ".join(shown) or NOTHING


def _value(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    return (
        value
        if isinstance(value, str)
        else f"{value:.6g}"
        if isinstance(value, float)
        else json.dumps(value, default=str)
    )
