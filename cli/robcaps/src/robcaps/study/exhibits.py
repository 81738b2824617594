"""Checking the tables, plots and claims that a study declares, into the plain form that its folder keeps."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from robcaps.study.document import Document
from robcaps.study.grid import Task
from robcaps.study.section import Section, located, nearest
from robcaps.study.selection import ACCURACY, AXES, CLEAN, CROSSOVER, SUCCESS, Selector, matches
from robcaps_core.errors import RobcapsError
from robcaps_core.options import parse_number

MOST_ENTRIES = 10_000
_FIGURES = (
    ACCURACY,
    CLEAN,
    SUCCESS,
    CROSSOVER,
    "transfer-rate",
    "mean-distortion",
    "median-distortion",
    "fooling-rate",
)
_SELECTOR_KEYS = (*AXES, "eps", "figure", "finding", "source", "target", "against")
_ABSENT = {"defence": "none", "attack": "none"}


def read_exhibits(document: Document, tasks: Sequence[Task]) -> dict[str, Any]:
    reader = _Reader(tasks)
    kinds = {"table": reader.table, "plot": reader.plot, "claim": reader.claim, "published": reader.published}
    exhibits: dict[str, Any] = {kind: [] for kind in kinds}
    for kind, read in kinds.items():
        for number, given in enumerate(document.content.listed(kind), start=1):
            with located(f"{document.origin}: {kind} {number}"):
                exhibits[kind].append(read(given))
    return exhibits


class _Reader:
    def __init__(self, tasks: Sequence[Task]) -> None:
        self._tasks = list({(task.block, *task.labels.values()): task for task in tasks}.values())
        self._labels = {axis: {({"block": t.block} | t.labels)[axis] for t in self._tasks} for axis in AXES}
        self._members = {subject.title for task in self._tasks if task.is_transfer for subject in task.subjects}

    def table(self, given: object) -> dict[str, Any]:
        section = Section(given, "A table", ("title", "caption", "where", "rows", "columns", "published"))
        where = self._selector(section.get("where", {}))
        rows, columns = ([self._heading(item) for item in section.listed(key)] for key in ("rows", "columns"))
        if not 0 < len(rows) * len(columns) <= MOST_ENTRIES:
            raise RobcapsError(f"A table needs rows and columns, and has at most {MOST_ENTRIES:,} entries.")
        published = section.listed("published") or [[""] * len(columns)] * len(rows)
        if len(published) != len(rows) or any(
            not isinstance(row, list) or len(row) != len(columns) for row in published
        ):
            raise RobcapsError(f'published must be {len(rows)} lists of {len(columns)} figures, with "" for none.')
        return self._titled(section) | {
            "rows": [label for label, _ in rows],
            "columns": [label for label, _ in columns],
            "entries": [[self._of_one(where | row | column) for _, column in columns] for _, row in rows],
            "published": [[str(figure) for figure in row] for row in published],
        }

    def plot(self, given: object) -> dict[str, Any]:
        section = Section(given, "A plot", ("title", "caption", "where"))
        selectors = section.listed("where") or [{}]
        return self._titled(section) | {"where": [self._selector(item, AXES, several=True) for item in selectors]}

    def claim(self, given: object) -> dict[str, Any]:
        section = Section(given, "A claim", ("title", "caption", "where", "compare", "untestable"))
        where, comparisons = self._selector(section.get("where", {})), []
        for item in section.listed("compare"):
            pair = Section(item, "A comparison", ("label", "where", "first", "second", "above", "below"))
            shared = where | self._selector(pair.get("where", {}))
            sides = {side: self._of_one(shared | self._selector(pair.get(side, {}))) for side in ("first", "second")}
            if any(
                side.get("figure", ACCURACY) not in (ACCURACY, CLEAN) or "source" in side for side in sides.values()
            ):
                raise RobcapsError("A claim compares the accuracies of models under their own attacks.")
            bounds = {key: parse_number(pair[key], key) for key in ("above", "below") if key in pair} or {"above": 0}
            if bounds.get("above", -math.inf) >= bounds.get("below", math.inf):
                raise RobcapsError("No difference is both above and below those bounds. Swap them.")
            self._check_sides(*sides.values())
            comparisons.append({"label": pair.text("label"), **sides, **bounds})
        return self._titled(section) | {"compare": comparisons, "untestable": section.text("untestable")}

    def published(self, given: object) -> dict[str, Any]:
        section = Section(given, "A published accuracy", ("model", "routing", "defence", "dataset", "accuracy"))
        accuracy = parse_number(section.pop("accuracy", None), "accuracy")
        if not 1 < accuracy <= 100:
            raise RobcapsError(f"accuracy is a percentage such as 91.52, not {accuracy:g}.")
        return {"where": self._selector(section), "accuracy": accuracy}

    def _check_sides(self, first: Selector, second: Selector) -> None:
        if first == second:
            raise RobcapsError(f"Both sides are {_described(first)}. Say in `first` and `second` how they differ.")
        largest = {
            task.eps[-1]
            for side in (first, second)
            for task in self._tasks
            if task.eps and "eps" not in side and side.get("figure") != CLEAN and matches(side, task.block, task.labels)
        }
        if len(largest) > 1:
            raise RobcapsError("The two sides have different largest budgets. Say at which `eps` they are compared.")

    def _titled(self, section: Section) -> dict[str, Any]:
        return {"title": section.text("title", None), "caption": section.text("caption")}

    def _heading(self, given: object) -> tuple[str, dict[str, Any]]:
        section = Section(given, "A row or column", (*_SELECTOR_KEYS, "label"))
        plain = section.without(["label"])
        return section.text("label", ", ".join(map(str, plain.values()))), self._selector(plain)

    def _selector(
        self, given: object, keys: Sequence[str] = _SELECTOR_KEYS, *, several: bool = False
    ) -> dict[str, Any]:
        section = Section(given, "A choice of cells", keys)
        selector: dict[str, Any] = {}
        for key, value in section.items():
            if key == "eps":
                selector[key] = parse_number(value, "eps")
            elif key == "finding":  # any plugin's, so it cannot be checked
                selector["figure"] = section.text(key)
            elif several and isinstance(value, list):
                selector[key] = [self._label(key, str(item)) for item in value]
            else:
                selector[key] = self._label(key, section.text(key))
        return selector

    def _label(self, key: str, given: str) -> str:
        if given.lower() == _ABSENT.get(key):
            return ""
        others = {
            "figure": _FIGURES,
            "source": self._members,
            "target": self._members,
            "against": self._labels["model"],
        }
        return nearest(key, given, self._labels[key] if key in AXES else others[key])

    def _of_one(self, selector: dict[str, Any]) -> dict[str, Any]:
        """A figure comes from one cell of each seed. It may have none, as in a table of an uneven grid."""
        found = [task for task in self._tasks if matches(selector, task.block, task.labels)]
        if len({task.id for task in found}) > 1:
            labels = [{"block": task.block} | task.labels for task in found]
            axis = next(axis for axis in reversed(AXES) if len({own[axis] for own in labels}) > 1)
            choices = ", ".join(sorted({own[axis] or "none" for own in labels}))
            raise RobcapsError(f"{_described(selector)} fits several cells. Say which {axis}: {choices}.")
        for task in found:
            self._check_figure(selector, task)
        if "against" in selector:
            self._of_one(
                {key: value for key, value in selector.items() if key in AXES} | {"model": selector["against"]}
            )
        return selector

    def _check_figure(self, selector: Selector, task: Task) -> None:
        names = {subject.title for subject in task.subjects}
        if task.is_transfer and not {selector.get("source"), selector.get("target")} <= names:
            raise RobcapsError(f"{_described(selector)} is a transfer. Name a source and a target: {', '.join(names)}.")
        if (selector.get("figure") == CROSSOVER) != ("against" in selector):
            raise RobcapsError('figure = "crossover" and against = "MODEL" go together.')
        budgets = ", ".join(f"{budget:g}" for budget in task.eps)
        if "eps" in selector and task.eps and not any(math.isclose(selector["eps"], own) for own in task.eps):
            raise RobcapsError(f"{_described(selector)} has the budgets {budgets}, and not {selector['eps']:g}.")


def _described(selector: Mapping[str, Any]) -> str:
    return "{" + ", ".join(f"{axis} = {selector[axis] or 'none'}" for axis in AXES if axis in selector) + "}"
