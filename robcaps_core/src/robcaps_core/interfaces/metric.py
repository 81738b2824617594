"""The metric contract, and the per-sample records that metrics read."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray


@dataclass(frozen=True)
class Records:
    """What happened to each sample. A clean error is fooled at budget 0, a survivor at infinity."""

    index: NDArray[numpy.int64]  # position in the split
    label: NDArray[numpy.int64]
    target: NDArray[numpy.int64]  # -1 when untargeted
    prediction: NDArray[numpy.int64]  # on the clean image
    fooled_at: NDArray[numpy.float64]  # the smallest budget with a verified success
    distance: NDArray[numpy.float64]  # the cost of that example
    fooled_as: NDArray[numpy.int64]  # the prediction on it, or -1

    @property
    def correct(self) -> NDArray[numpy.bool_]:
        return numpy.equal(self.prediction, self.label)

    def survives(self, budget: float) -> NDArray[numpy.bool_]:
        return self.correct & (self.fooled_at > budget)

    def to_dict(self) -> dict[str, list[Any]]:
        """One list per field, with null for infinity, which JSON lacks."""
        columns = {field.name: getattr(self, field.name).tolist() for field in fields(self)}
        return {name: [None if value == math.inf else value for value in column] for name, column in columns.items()}

    @classmethod
    def from_dict(cls, stored: dict[str, list[Any]]) -> "Records":
        columns = {name: [math.inf if value is None else value for value in column] for name, column in stored.items()}
        return cls(**{name: numpy.array(column) for name, column in columns.items()})


class Figure(NamedTuple):
    """A value with its 95% interval. The value is None when no sample bears on it."""

    value: float | None
    low: float
    high: float


class Metric(ABC):
    """Turns records into a figure at one budget. Every installed metric appears in every result."""

    def __init__(self, options: Any = None) -> None:
        self.options = options

    @abstractmethod
    def measure(self, records: Records, budget: float) -> Figure: ...
