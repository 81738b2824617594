"""Results as the terminal shows them."""

from collections.abc import Iterable, Sequence
from typing import Any

from robcaps.cli.terminal import show, table
from robcaps_core import Figure, Finding, Result
from robcaps_core.evaluation.labels import budget_label, model_labels, threat_label, words
from robcaps_core.evaluation.metrics import proportion

_BAR_CELLS = 16
_STANDARD_METRICS = ("clean-accuracy", "robust-accuracy", "success-rate")


def percent(value: float | None, decimals: int = 2) -> str:
    return "–" if value is None else f"{value:.{decimals}%}"


def share_with_interval(figure: Figure) -> str:
    return f"{percent(figure.value, 1)} ({100 * figure.low:.1f}–{100 * figure.high:.1f})"


def show_results(results: Sequence[Result]) -> None:
    said: set[str] = set()
    for position, (result, model) in enumerate(zip(results, model_labels(results), strict=True)):
        if position:
            show()
        attack = f" under {attack_title(result.attack)}" if result.attack else ""
        show(f"{model} on {result.dataset['name']}{attack}", style="bold")
        _, low, high = proportion(result.records.correct)
        show(f"Clean accuracy {percent(result.clean_accuracy)} ({_interval(low, high)}) on {result.samples:,} images")
        if result.points:
            show()
            _show_points(result)
        _show_findings(result.findings)
        show_remarks([note for note in result.dataset["notes"] if note not in said], result.flags)
        said.update(result.dataset["notes"])


def show_remarks(data_notes: Iterable[str], flags: Iterable[str]) -> None:
    for note in data_notes:
        show(f"Data: {note}", style="dim")
    for flag in flags:
        show(f"Flag {flag}", style="yellow")


def attack_title(attack: dict[str, Any]) -> str:
    details = [f"{steps} step{'s' * (steps > 1)}"] if (steps := attack.get("steps")) else []
    details += ["targeted"] if attack["targeted"] else []
    details += [part["name"] for part in attack.get("attacks", [])]
    return attack["name"] + (f" ({', '.join(details)})" if details else "")


def _interval(low: float, high: float) -> str:
    return f"{100 * low:.1f}–{high:.1%}"


def _found(finding: Finding, value: float | None) -> str:
    return percent(value) if finding.is_share or value is None else f"{value:.4g}"


def _show_findings(findings: Sequence[Finding]) -> None:
    for axis in dict.fromkeys(finding.axis for finding in findings):
        along = [finding for finding in findings if finding.axis == axis]
        show()
        if not axis:
            rows = [
                [words(item.name), _found(item, item.value), " to ".join(_found(item, end) for end in item.interval)]
                for item in along
            ]
            show(table(["Finding", "Value", "95% interval"], rows, numbers_from=1))
            continue
        names, cells = dict.fromkeys(item.name for item in along), {(item.at, item.name): item for item in along}
        rows = [
            [budget_label(at), *(_found(item, item.value) if (item := cells.get((at, name))) else "" for name in names)]
            for at in dict.fromkeys(item.at or 0.0 for item in along)
        ]
        show(table([axis, *map(words, names)], rows, numbers_from=0))


def _show_points(result: Result) -> None:
    others = [name for name in result.points[0].metrics if name not in _STANDARD_METRICS]
    rows = [
        [
            budget_label(point.eps),
            percent(point.robust_accuracy),
            _interval(*point.interval),
            percent(point.success_rate),
            *("–" if (value := point.metrics[name]["value"]) is None else f"{value:.4g}" for name in others),
            "█" * round(_BAR_CELLS * point.robust_accuracy),
        ]
        for point in result.points
    ]
    headings = [f"{threat_label(result)} budget", "Robust", "95% interval", "Success rate", *others, ""]
    show(table(headings, rows, numbers_from=0))
    pairs = result.provenance.get("pairs", {})
    if pairs.get("inferred"):
        inferred = f"{pairs['inferred']:,} survivals are inferred from a larger budget"
        inferred += f", and {pairs['cut_short']:,} runs were cut short" if pairs.get("cut_short") else ""
        show(f"{inferred}; an audit of {pairs['audited']} more broke none.", style="dim")
