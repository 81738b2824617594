"""Cells gathered over their seeds, and what to call them."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from robcaps_core import Figure, Result, Transfer
from robcaps_core.evaluation.comparison import holds
from robcaps_core.evaluation.compendium import Cell
from robcaps_core.evaluation.labels import model_labels, threat_label
from robcaps_core.evaluation.metrics import proportion

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)
Outcome = TypeVar("Outcome", Result, Transfer)

FLAG = "†"


@dataclass(frozen=True, eq=False)
class Series(Generic[Outcome]):
    """One measurement, with an outcome for each seed."""

    model: str  # with its routing and defence, and its training data where rivals had other data
    attack: str
    data: str
    seeds: Mapping[int, Outcome]

    @property
    def outcomes(self) -> list[Outcome]:
        return list(self.seeds.values())

    @property
    def first(self) -> Outcome:
        return self.outcomes[0]

    @property
    def is_flagged(self) -> bool:
        return any(outcome.flags for outcome in self.outcomes)

    @property
    def marked(self) -> str:
        return f"{self.model} {FLAG}" if self.is_flagged else self.model


Results = Series[Result]


def budgets(series: Results) -> tuple[float, ...]:
    return tuple(point.eps for point in series.first.points)


def threat(series: Results) -> str:
    return threat_label(series.first) if series.first.attack else ""


def accuracy(series: Results, eps: float | None) -> list[Figure]:
    return [proportion(holds(result, eps)) for result in series.outcomes]


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def model_name(cell: Cell, *, with_data: bool = False) -> str:
    model, routing, defence, data = (cell.labels.get(key, "") for key in ("model", "routing", "defence", "dataset"))
    details = [
        routing and f"{'no' if routing == 'none' else routing} routing",
        defence,
        with_data and data and f"trained on {data}",
    ]
    return f"{model} ({', '.join(shown)})" if (shown := [detail for detail in details if detail]) else model


def data_name(cell: Cell) -> str:
    return cell.labels.get("test") or cell.labels.get("dataset", "")


def cell_name(cell: Cell) -> str:
    attack, data = cell.labels.get("attack"), data_name(cell)
    model = model_name(cell, with_data=cell.labels.get("dataset") != data)
    return " ".join(filter(None, [model or cell.block, attack and f"under {attack}", data and f"on {data}"]))


def gather(cells: Sequence[Cell], kind: type[Outcome]) -> list[Series[Outcome]]:
    """The finished cells of one kind. Those that cannot be averaged stay apart, even under the same labels."""
    done = [cell for cell in cells if cell.status == "done" and isinstance(cell.outcome, kind)]
    trained_on = {
        data: {cell.labels.get("dataset", "") for cell in group} for data, group in grouped(done, data_name).items()
    }
    repeats: Counter[Hashable] = Counter()

    def identity(cell: Cell) -> Hashable:
        key = (cell.block, *sorted(cell.labels.items()), _layout(cell.outcome))
        repeats[key, cell.seed] += 1
        return key, repeats[key, cell.seed]

    gathered, names = [], Counter[Hashable]()
    for members in grouped(done, identity).values():
        cell, data = members[0], data_name(members[0])
        model = model_name(cell, with_data=len(trained_on[data]) > 1)
        if len(trained_on[data]) == 1 and cell.labels.get("dataset", "") not in ("", data):
            data = f"{data} (trained on {cell.labels['dataset']})"
        seeds: Any = {member.seed: member.outcome for member in sorted(members, key=lambda member: member.seed)}
        described = seeds[cell.seed].attack
        attack = (cell.labels.get("attack") or described["name"]) if described else ""
        names[name := (model, attack, data, described.get("threat"))] += 1
        gathered.append(Series(model + f" #{names[name]}" * (names[name] > 1), attack, data, seeds))
    return gathered


def _layout(outcome: Result | Transfer | None) -> Hashable:
    if isinstance(outcome, Transfer):
        models = tuple((*model_labels([clean]), name in outcome.sources) for name, clean in outcome.clean.items())
        return outcome.attack["threat"], tuple(outcome.budgets), models
    return outcome and (outcome.attack.get("threat"), tuple(point.eps for point in outcome.points))
