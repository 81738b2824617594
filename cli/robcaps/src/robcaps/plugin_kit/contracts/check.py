"""What a check is, and how it fails."""

import dataclasses
import traceback
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import robcaps_core
from robcaps_core import Choice, Plugin, RobcapsError
from robcaps_core.devices import seeded
from robcaps_core.errors import first_line
from robcaps_core.plugins.registry import registry

# Returns None after a pass, or why the check does not apply.
Function = Callable[..., str | None]

_LIBRARIES = (*robcaps_core.__path__, *torch.__path__, str(Path(__file__).parent))


class ContractError(AssertionError):
    """A plugin broke its contract. The message names the fix."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise ContractError(otherwise)


@dataclass(frozen=True)
class Rule:
    """One promise. `fix` is the advice when trying it raises, and each of `cases` makes a check."""

    function: Function
    fix: str
    cases: Sequence[tuple[Any, ...]]

    @property
    def title(self) -> str:
        return self.function.__name__.replace("_", " ")


class Rules(list[Rule]):
    def rule(self, fix: str, cases: Sequence[tuple[Any, ...]] = ((),)) -> Callable[[Function], Function]:
        def add(function: Function) -> Function:
            self.append(Rule(function, fix, cases))
            return function

        return add


@dataclass(frozen=True)
class Check:
    """One rule, tried on one plugin in one case. It runs on the CPU, with the global generators seeded."""

    rule: Rule
    subject: Choice | Plugin
    case: tuple[Any, ...] = ()

    @property
    def details(self) -> str:
        norm = self.subject.options.get("norm") if isinstance(self.subject, Choice) else None
        return ", ".join(str(item) for item in (norm, *self.case) if item is not None)

    def __str__(self) -> str:
        return f"{self.subject.name}: {self.rule.title}" + (f" ({self.details})" if self.details else "")

    def __call__(self) -> str | None:
        """Raise `ContractError`, or return None after a pass. Where the plugin rightly refuses, return its reason."""
        try:
            # Flags about the toy models are no news to the plugin's author.
            with seeded(0, torch.device("cpu")), warnings.catch_warnings(action="ignore", category=UserWarning):
                return self.rule.function(self.subject, *self.case)
        except ContractError:
            raise
        except (Exception, SystemExit) as error:
            said = str(error) if isinstance(error, RobcapsError) else f"{first_line(error)}{_place(error)}."
            raise ContractError(f"{said} {self.rule.fix}") from error


def _place(error: BaseException) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(_LIBRARIES)]
    return f" (at {frames[-1].filename}:{frames[-1].lineno})" if frames else ""


def refusal(attempt: Callable[[], object]) -> str | None:
    """The reason, if `attempt` is turned down as bad input. A `PluginError` is no refusal."""
    try:
        attempt()
    except robcaps_core.PluginError:
        raise
    except RobcapsError as error:
        return str(error)
    return None


def option_names(kind: str, choice: Choice) -> set[str]:
    return {field.name for field in dataclasses.fields(registry().find(kind, choice.name).options)}


def shortened(kind: str, choice: Choice, **brief: object) -> Choice:
    """The choice with those of the `brief` options that its plugin has, unless the choice sets them itself."""
    names = option_names(kind, choice)
    return Choice(choice.name, **{**{name: value for name, value in brief.items() if name in names}, **choice.options})
