"""The outcome of an evaluation, and its stored form."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy

from robcaps_core import storage
from robcaps_core.errors import RobcapsError, first_line
from robcaps_core.evaluation.example_file import Example, load_examples, save_examples
from robcaps_core.evaluation.metrics import proportion
from robcaps_core.interfaces.metric import Finding, Records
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
        metrics: dict[str, dict[str, Any]] = {}
        for plugin in registry().of_kind("metric"):
            found = Finding(plugin.name, None, [None, None])
            with registry().excusing(plugin):
                found = Finding.of(plugin.name, registry().create("metric", plugin.name).measure(records, budget))
            metrics[plugin.name] = {"value": found.value, "interval": found.interval}
        robust = metrics["robust-accuracy"]
        return cls(budget, robust["value"], robust["interval"], metrics["success-rate"]["value"], metrics)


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
    findings: list[Finding] = field(default_factory=list)

    @property
    def samples(self) -> int:
        return len(self.records.index)

    @property
    def clean_accuracy(self) -> float:
        return float(self.records.correct.mean())

    def finding(self, name: str, at: float | None = None) -> Finding:
        """The finding of that name, and on a curve the one `at` that place."""
        for finding in self.findings:
            if finding.name == name and (finding.at == at or math.isclose(finding.at or 0, at or math.nan)):
                return finding
        held = dict.fromkeys(f"{item.name} (at each {item.axis})" if item.axis else item.name for item in self.findings)
        raise RobcapsError(f"There is no such finding as {name!r}. This result has: {', '.join(held) or 'none'}.")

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
        if self.findings:
            content["findings"] = [vars(finding) for finding in self.findings]
        return dict(json.loads(json.dumps(content)))

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Result":
        return cls(
            **{name: stored[name] for name in ("model", "defence", "dataset", "attack", "flags", "provenance")},
            points=[Point(**point) for point in stored["points"]],
            records=Records.from_dict(stored["records"]),
            findings=[Finding(**finding) for finding in stored.get("findings", [])],
        )

    def _of_class(self, label: int) -> dict[str, Any]:
        members = self.records.label == label
        return {
            "label": label,
            "name": self.class_name(label),
            "samples": int(members.sum()),
            "clean_accuracy": float(self.records.correct[members].mean()),
            "robust_accuracy": [float(self.records.survives(point.eps)[members].mean()) for point in self.points],
        }


def save_results(results: Sequence[Result], path: storage.PathLike) -> None:
    """Write results as one JSON list, atomically, and their example images beside it."""
    entries = [result.to_dict() for result in results]
    # The images go first, so that whoever finds the JSON finds them too.
    save_examples(entries, [result.examples for result in results], Path(path))
    storage.write_json(Path(path), entries)


def load_results(path: storage.PathLike) -> list[Result]:
    """Read what `save_results`, `--out` or `--json` wrote, with the example images where they lie beside it."""
    try:
        stored = json.loads(Path(path).read_bytes())
        for entry in stored:
            storage.check_format(entry, FORMAT, Path(path))
        results, examples = map(Result.from_dict, stored), load_examples(stored, Path(path))
        return [replace(result, examples=pictured) for result, pictured in zip(results, examples, strict=True)]
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise RobcapsError(f"{path} is not a robcaps result file ({first_line(error)}).") from error
