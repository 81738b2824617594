"""The outcome of an evaluation, and its stored form."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy
from torch import Tensor

from robcaps_core import storage
from robcaps_core.errors import RobcapsError, first_line
from robcaps_core.evaluation.metrics import proportion
from robcaps_core.interfaces.metric import Figure, Records
from robcaps_core.plugins.registry import registry

FORMAT = 1


@dataclass(frozen=True)
class Point:
    """The figures at one budget, as fractions. `metrics` holds every installed metric with its interval."""

    eps: float
    robust_accuracy: float
    interval: list[float]
    success_rate: float | None
    metrics: dict[str, dict[str, Any]]

    @classmethod
    def measure(cls, records: Records, budget: float) -> "Point":
        figures: dict[str, Figure] = {
            plugin.name: registry().create("metric", plugin.name).measure(records, budget)
            for plugin in registry().of_kind("metric")
        }
        metrics = {name: {"value": value, "interval": [low, high]} for name, (value, low, high) in figures.items()}
        robust: dict[str, Any] = metrics["robust-accuracy"]
        return cls(budget, robust["value"], robust["interval"], figures["success-rate"].value, metrics)


@dataclass(frozen=True)
class Example:
    """One sample beside its cheapest adversarial image, kept in memory for pictures."""

    position: int  # among the result's records
    clean: Tensor
    adversarial: Tensor


@dataclass(frozen=True, eq=False)
class Result:
    """How one model fared under one attack, with all that is needed to repeat it."""

    model: dict[str, Any]
    defence: list[dict[str, Any]]
    dataset: dict[str, Any]
    attack: dict[str, Any]  # empty when only clean accuracy was asked for
    points: list[Point]
    flags: list[str]
    provenance: dict[str, Any]
    records: Records = field(repr=False)
    examples: list[Example] = field(default_factory=list, repr=False)

    @property
    def samples(self) -> int:
        return len(self.records.index)

    @property
    def clean_accuracy(self) -> float:
        return float(self.records.correct.mean())

    def class_name(self, label: int) -> str:
        names = self.dataset["class_names"]
        return str(names[label] if label < len(names) else label)

    def to_dict(self) -> dict[str, Any]:
        """Everything but the example images, as JSON holds it."""
        _, low, high = proportion(self.records.correct)
        content = {
            "format": FORMAT,
            "model": self.model,
            "defence": self.defence,
            "dataset": self.dataset,
            "attack": self.attack,
            "samples": self.samples,
            "clean_accuracy": self.clean_accuracy,
            "clean_interval": [low, high],
            "points": [vars(point) for point in self.points],
            "flags": self.flags,
            "per_class": [self._of_class(label) for label in numpy.unique(self.records.label).tolist()],
            "provenance": self.provenance,
            "records": self.records.to_dict(),
        }
        return dict(json.loads(json.dumps(content)))

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Result":
        plain: dict[str, Any] = {item.name: stored[item.name] for item in fields(cls) if item.name != "examples"}
        plain.update(
            points=[Point(**point) for point in stored["points"]], records=Records.from_dict(stored["records"])
        )
        return cls(**plain)

    def _of_class(self, label: int) -> dict[str, Any]:
        members = self.records.label == label
        return {
            "label": label,
            "name": self.class_name(label),
            "samples": int(members.sum()),
            "clean_accuracy": float(self.records.correct[members].mean()),
            "robust_accuracy": [float(self.records.survives(point.eps)[members].mean()) for point in self.points],
        }


def worst_case(results: Sequence[Result]) -> Result:
    """Combine attacks on the same model, samples and budgets: a sample falls if any of them fools it."""
    if len({worst_case_key(result) for result in results}) != 1 or not results[0].attack:
        raise RobcapsError("A worst case needs attacks on one model, with the same samples, threat model and budgets.")
    first = results[0]
    cheapest = numpy.stack([result.records.distance for result in results]).argmin(0)
    columns = {
        name: numpy.stack([getattr(result.records, name) for result in results])[cheapest, numpy.arange(first.samples)]
        for name in ("fooled_at", "distance", "fooled_as")
    }
    records = replace(first.records, **columns)
    threat = {key: first.attack[key] for key in ("threat", "targeted")}
    provenance = {key: first.provenance[key] for key in ("seed", "resolution", "device", "versions")}
    return replace(
        first,
        attack={"name": "worst-case", **threat, "attacks": [result.attack for result in results]},
        points=[Point.measure(records, point.eps) for point in first.points],
        flags=list(dict.fromkeys(flag for result in results for flag in result.flags)),
        provenance=provenance | {"seconds": sum(result.provenance["seconds"] for result in results)},
        records=records,
        examples=[],
    )


def worst_case_key(result: Result) -> str:
    """Equal for the results that `worst_case` can combine."""
    samples = [result.records.index.tolist(), result.records.target.tolist()]
    budgets = [point.eps for point in result.points]
    return json.dumps([result.model, result.dataset, result.attack.get("threat"), budgets, samples])


def save_results(results: Sequence[Result], path: storage.PathLike) -> None:
    """Write results as one JSON list, atomically."""
    storage.write_json(Path(path), [result.to_dict() for result in results])


def load_results(path: storage.PathLike) -> list[Result]:
    """Read what `save_results`, `--out` or `--json` wrote."""
    try:
        stored = json.loads(Path(path).read_bytes())
        for entry in stored:
            storage.check_format(entry, FORMAT, Path(path))
        return [Result.from_dict(entry) for entry in stored]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise RobcapsError(f"{path} is not a robcaps result file ({first_line(error)}).") from error
