"""What the two bridges share: choosing a toolkit's class, and reading its arguments."""

import inspect
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from importlib import metadata
from types import ModuleType
from typing import Any

import robcaps
import torch
from torch import Tensor

from robcaps_peer_bridge import PeerOptions

_WORDS = {"true": True, "false": False, "none": None}


class PeerAttack(robcaps.PlainAttack[PeerOptions]):
    """A subclass names the toolkit's module of attacks, their base class, and its PGD in each norm."""

    toolkit: ModuleType
    base: type
    usual: dict[str, str]
    filled: tuple[str, ...] = ()  # arguments that come from robcaps

    def __init__(self, options: PeerOptions) -> None:
        methods = {
            name.lower(): (name, item)
            for name, item in vars(self.toolkit).items()
            if inspect.isclass(item) and issubclass(item, self.base) and not inspect.isabstract(item)
        }
        wanted = options.method or self.usual[options.norm]
        if wanted.lower() not in methods:
            names = ", ".join(sorted(name for name, _ in methods.values()))
            raise robcaps.RobcapsError(f"{self.toolkit.__name__} has no attack {wanted!r}. Choose from: {names}.")
        name, self.method = methods[wanted.lower()]
        super().__init__(replace(options, method=name))
        self.parameters = inspect.signature(self.method).parameters
        pairs = (item.partition("=") for item in options.arguments)
        self.arguments = {key.strip(): _value(text) for key, _, text in pairs}
        self.arguments |= {} if options.steps is None else {"steps": options.steps}
        free = [key for key in self.parameters if key not in self.filled]
        if unknown := [key for key in self.arguments if key not in free]:
            raise robcaps.RobcapsError(f"{name} takes no {unknown[0]!r} here. Choose from: {', '.join(free)}.")

    def build(self, *given: Any, **filled: Any) -> Any:
        """The toolkit's attack, with those of the `filled` arguments that it takes and the user has not set."""
        taken = {key: value for key, value in filled.items() if key in self.parameters}
        try:
            return self.method(*given, **taken | self.arguments)
        except (TypeError, ValueError, AssertionError) as error:
            raise robcaps.RobcapsError(f"{self.options.method} refuses its arguments: {error}") from error

    def require_norm(self, norm: str | None) -> None:
        if norm != self.options.norm:
            fix = f"Set norm={norm}." if norm else "Choose an L∞ or L2 attack."
            raise robcaps.RobcapsError(f"{self.options.method} does not work in {self.options.norm}. {fix}")

    def inside(self, images: Tensor, found: Tensor, eps: float) -> Tensor:
        """Toolkits round differently, and some do not promise to keep to the budget at all."""
        return self.threat.project(images, found.detach(), images.new_full((len(images),), eps, dtype=torch.float64))

    def step_size(self, eps: float) -> float | None:
        """The length of each step, where it is fixed."""
        return None

    def flags(self, budgets: Sequence[float]) -> list[str]:
        eps = max(budgets, default=0.0)
        reach = (self.step_size(eps) or 0) * self.passes
        short = f"short-reach: the steps add up to {reach:.4g}, less than the budget, so robustness is overstated."
        return super().flags(budgets) + [f"{short} Take more steps."] * (0 < reach < eps * (1 - 1e-6))

    def describe(self, budgets: Sequence[float]) -> dict[str, Any]:
        return super().describe(budgets) | {"toolkit_version": metadata.version(self.toolkit.__name__.split(".")[0])}


def _value(text: str) -> object:
    text = text.strip()
    for read in (int, float, lambda text: float(Fraction(text))):
        with suppress(ValueError, ZeroDivisionError):
            return read(text)
    return _WORDS.get(text.lower(), text)
