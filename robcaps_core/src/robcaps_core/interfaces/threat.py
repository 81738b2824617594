"""The threat model contract."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from torch import Tensor


class ThreatModel(ABC):
    """Says what a candidate costs and whether a budget allows it."""

    name: str
    label: str  # as tables and axes show it

    def __init__(self, options: Any = None) -> None:
        self.options = options

    def render(self, images: Tensor, candidates: Tensor) -> Tensor:
        """The images that candidates stand for. Override it where a candidate is a set of parameters."""
        return candidates

    @abstractmethod
    def cost(self, images: Tensor, candidates: Tensor) -> Tensor:
        """Each candidate's size, in the budget's unit: (N,)."""

    def allows(self, cost: Tensor, budget: Tensor | float) -> Tensor:
        return cost <= budget

    @abstractmethod
    def default_budgets(self, shape: Sequence[int]) -> Sequence[float]:
        """A short sweep for a data set that suggests none."""

    def check_budget(self, budget: float) -> None:  # noqa: B027
        """Refuse a budget that was surely meant in another unit."""

    def is_unbounded(self, budget: float, shape: Sequence[int]) -> bool:
        """Whether the budget reaches every image, so that nothing should survive."""
        return False
