"""The results as Markdown, with the worst ratios first."""

import statistics
from collections.abc import Iterable, Sequence

from benchmarks.matrix.measuring import Figures

_LEGEND = (
    "Seconds are medians of alternating runs, with their range. Each run has a fresh process, so warm-up counts. "
    "Strength, passes and memory give robcaps and then the baseline. Passes are forward and backward, for each image. "
    "Memory is the peak beyond the loaded model and images, or a command's whole process. A cell is *weaker*, and "
    "misses its target, if at any budget it trails the baseline by over 0.5 points of robust accuracy, 1% of "
    "distortion, or 2 points of accuracy after training."
)


def comparisons(cells: dict[str, Figures]) -> list[Figures]:
    """Each measured comparison with its two sides: the missed ones, and then the furthest from their targets, first."""
    rows = [
        row | {"cell": name, "sides": [cell["sides"][row[side]] for side in ("ours", "theirs")]}
        for name, cell in cells.items()
        for row in cell.get("comparisons", [])
        if "error" not in row
    ]
    return sorted(rows, key=lambda row: (row["met"] is None, bool(row["met"]), row["ratio"] / (row["target"] or 1)))


def failures(cells: dict[str, Figures]) -> list[str]:
    whole = [f"`{name}`: {cell['error']}" for name, cell in cells.items() if "error" in cell]
    sides = ((name, *side) for name, cell in cells.items() for side in cell.get("sides", {}).items())
    return whole + [f"`{name}`, {side}: {figures['error']}" for name, side, figures in sides if "error" in figures]


def verdict(row: Figures) -> str:
    word = {True: "met", False: "**missed**", None: ""}[row["met"]]
    return ", ".join(filter(None, [word, "weaker" * row.get("weaker", False)]))


def markdown(results: Figures) -> str:
    cells, setting = results["cells"], results["setting"]
    rows = comparisons(cells)
    limits = [row for cell in cells.values() for row in cell.get("limits", [])]
    limits.sort(key=lambda row: (row["met"] is None, bool(row["met"])))
    judged = [row["met"] for row in rows + limits if row["met"] is not None]
    clock = "processor time" if setting["clock"] == "cpu" else "wall time"
    parts = ["**A trial: these figures mean nothing.**"] * setting["trial"]
    parts += [f"{setting['hardware']}; {clock}. {sum(judged)} of {len(judged)} targets are met.", _LEGEND]
    if failed := failures(cells):
        parts.append("These did not run:\n\n" + "\n".join(f"- {failure}" for failure in failed))
    if rows:
        heads = ("Cell", "Ratio", "Target", "", "robcaps, s", "Baseline, s", "Baseline", "Strength", "Passes", "MB")
        parts.append(_table(heads, "lrrlrrlrrr", map(_comparison, rows)))
    if limits:
        parts.append(_table(("Figure", "Measured", "At most", ""), "lrrl", map(_limit, limits)))
    if sweeps := [row for row in rows if len(cells[row["cell"]].get("budgets", ())) > 1]:
        heads = ("Sweep", "Budgets", "Robust accuracy, %", "The baseline's")
        parts.append(_table(heads, "llll", (_sweep(row, cells[row["cell"]]["budgets"]) for row in sweeps)))
    return "\n\n".join(parts) + "\n"


def _table(heads: Sequence[str], alignments: str, rows: Iterable[Sequence[str]]) -> str:
    rule = ["---:" if alignment == "r" else "---" for alignment in alignments]
    return "\n".join(f"| {' | '.join(row)} |" for row in [heads, rule, *rows])


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def ratio(row: Figures) -> str:
    """Rounded down, so that a miss never prints as its target."""
    digits = 2 if row["ratio"] < 10 else 1
    return f"{int(row['ratio'] * 10**digits + 1e-9) / 10**digits:.{digits}f}×"


def _seconds(side: Figures) -> str:
    runs = side["runs"]
    return _number(side["seconds"]) + (f" ({_number(min(runs))}–{_number(max(runs))})" if len(runs) > 1 else "")


def _strength(side: Figures, name: str | None) -> str:
    if name is None:
        return ""
    if None in side["strength"]:
        return "failed"
    mean = statistics.mean(side["strength"])
    return f"{mean:.3g}" if "distortion" in name else f"{100 * mean:.1f}%"


def _comparison(row: Figures) -> list[str]:
    sides = row["sides"]
    pairs = (
        [_strength(side, row["strength"]) for side in sides],
        [_number(sum(side["passes"].values())) if "passes" in side else "" for side in sides],
        ["" if side["peak_bytes"] is None else _number(round(side["peak_bytes"] / 1e6, 1)) for side in sides],
    )
    judgement = [ratio(row), f"{row['target']:g}×" if row["target"] else "", verdict(row)]
    both = (" / ".join(pair) if all(pair) else "" for pair in pairs)
    return [row["title"], *judgement, *map(_seconds, sides), row["theirs"], *both]


def _limit(row: Figures) -> list[str]:
    unit = row["unit"] if row["unit"] in "×%" else f" {row['unit']}"
    most = "" if row["most"] is None else _number(row["most"]) + unit
    return [row["title"], _number(row["value"]) + unit, most, verdict(row)]


def _sweep(row: Figures, budgets: Sequence[float]) -> list[str]:
    curves = (", ".join(f"{100 * value:.0f}" for value in side["strength"]) for side in row["sides"])
    return [row["title"], f"{budgets[0]:g} to {budgets[-1]:g}", *curves]
