"""The source-by-target matrix, and its stored form."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy
from numpy.typing import NDArray

from robcaps_core import storage
from robcaps_core.errors import RobcapsError, UnknownNameError, first_line
from robcaps_core.evaluation.labels import budget_label
from robcaps_core.evaluation.metrics import proportion
from robcaps_core.evaluation.result import Result
from robcaps_core.interfaces.metric import Figure
from robcaps_core.interfaces.model import REJECTED, is_success
from robcaps_core.options import parse_number

FORMAT = 1
FIGURES = ("accuracy", "success_rate", "transfer_rate")


@dataclass(frozen=True)
class Cell:
    """How one target fared on the examples of one source, at one budget."""

    accuracy: Figure  # over all samples; a clean error counts against it, and a rejected example does not
    success_rate: Figure  # over the samples that the target classifies correctly
    transfer_rate: Figure  # over those of them that the source also does, and whose example fools it


@dataclass(frozen=True, eq=False)
class Source:
    """One model's examples, as every model classified them."""

    attack: dict[str, Any]  # resolved for this model
    provenance: dict[str, Any]
    prediction: NDArray[numpy.int64] = field(repr=False)  # (budgets, models, samples)


@dataclass(frozen=True, eq=False)
class Transfer:
    """How each model fared on the examples that one attack made against each other."""

    clean: dict[str, Result] = field(repr=False)  # each model's clean result, by its name in the matrix
    sources: dict[str, Source] = field(repr=False)
    skipped: dict[str, str]  # the models that are only targets, with the reason
    attack: dict[str, Any]  # what holds for every source
    budgets: list[float]  # infinite where a minimiser had no limit
    target_classes: NDArray[numpy.int64] = field(repr=False)  # -1 when untargeted
    flags: list[str]

    @property
    def names(self) -> list[str]:
        return list(self.clean)

    def cell(self, source: str, target: str, eps: float | str | None = None) -> Cell:
        """`eps` may be left out where there is one budget."""
        for name, kind, valid in ((source, "source", self.sources), (target, "target", self.clean)):
            if name not in valid:
                raise UnknownNameError(kind, name, valid)
        predictions = self.sources[source].prediction[self._level(eps)]
        on_source, on_target = (predictions[self.names.index(name)] for name in (source, target))
        records = self.clean[target].records
        fooled_source = self.clean[source].records.correct & self._reaches_goal(on_source, records.label)
        fooled = self._reaches_goal(on_target, records.label)
        return Cell(
            accuracy=proportion(records.correct & ((on_target == records.label) | (on_target == REJECTED))),
            success_rate=proportion(fooled[records.correct]),
            transfer_rate=proportion(fooled[records.correct & fooled_source]),
        )

    def matrix(self, figure: str = "accuracy", eps: float | str | None = None) -> NDArray[numpy.float64]:
        """A row for each of `sources` and a column for each of `names`, with NaN where no sample bears on it."""
        if figure not in FIGURES:
            raise UnknownNameError("figure", figure, FIGURES)
        cells = ([self.cell(source, target, eps) for target in self.clean] for source in self.sources)
        return numpy.array([[getattr(cell, figure).value for cell in row] for row in cells], dtype=numpy.float64)

    def budget_title(self, budget: float) -> str:
        return f"{self.attack['threat_label']} {budget_label(budget) if budget < math.inf else 'as small as can be'}"

    def to_dict(self) -> dict[str, Any]:
        budgets = [budget if budget < math.inf else None for budget in self.budgets]
        content = {
            "format": FORMAT,
            "attack": self.attack,
            "budgets": budgets,
            "cells": [
                {"source": source, "target": target, "eps": stored}
                | {name: _stored(figure) for name, figure in vars(self.cell(source, target, budget)).items()}
                for budget, stored in zip(self.budgets, budgets, strict=True)
                for source in self.sources
                for target in self.clean
            ],
            "skipped": self.skipped,
            "flags": self.flags,
            "models": [{"name": name, "clean": result.to_dict()} for name, result in self.clean.items()],
            "sources": [
                {"name": name, **vars(source), "prediction": source.prediction.tolist()}
                for name, source in self.sources.items()
            ],
            "target_classes": self.target_classes.tolist(),
        }
        return dict(json.loads(json.dumps(content)))

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Transfer":
        return cls(
            clean={model["name"]: Result.from_dict(model["clean"]) for model in stored["models"]},
            sources={
                source["name"]: Source(source["attack"], source["provenance"], numpy.array(source["prediction"]))
                for source in stored["sources"]
            },
            budgets=[math.inf if budget is None else budget for budget in stored["budgets"]],
            target_classes=numpy.array(stored["target_classes"]),
            **{name: stored[name] for name in ("skipped", "attack", "flags")},
        )

    def _level(self, eps: float | str | None) -> int:
        if eps is None and len(self.budgets) == 1:
            return 0
        if eps is not None:
            wanted = math.inf if eps == math.inf else parse_number(eps, "eps")
            level = min(range(len(self.budgets)), key=lambda level: abs(self.budgets[level] - wanted))
            if math.isclose(self.budgets[level], wanted, rel_tol=1e-6):
                return level
        raise RobcapsError(f"Give as eps one of the budgets: {', '.join(f'{eps:.7g}' for eps in self.budgets)}.")

    def _reaches_goal(self, predictions: NDArray[numpy.int64], labels: NDArray[numpy.int64]) -> NDArray[numpy.bool_]:
        return is_success(predictions, labels, self.target_classes if self.attack["targeted"] else None)


def _stored(figure: Figure) -> dict[str, Any]:
    return {"value": figure.value, "interval": [figure.low, figure.high]}


def save_transfer(transfer: Transfer, path: storage.PathLike) -> None:
    """Write a matrix as JSON, atomically."""
    storage.write_json(Path(path), transfer.to_dict())


def load_transfer(path: storage.PathLike) -> Transfer:
    """Read what `save_transfer`, `robcaps transfer --out` or its `--json` wrote."""
    try:
        stored = json.loads(Path(path).read_bytes())
        storage.check_format(stored, FORMAT, Path(path))
        return Transfer.from_dict(stored)
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise RobcapsError(f"{path} is not a robcaps transfer file ({first_line(error)}).") from error
