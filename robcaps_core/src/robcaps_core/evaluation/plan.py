"""The arguments of an evaluation, checked and resolved."""

from contextlib import AbstractContextManager
from typing import Any

from torch import Tensor, nn

from robcaps_core.datasets import DataLike, as_split
from robcaps_core.devices import DeviceLike
from robcaps_core.errors import RobcapsError
from robcaps_core.evaluation import request
from robcaps_core.evaluation.victim import Victim, under_attack
from robcaps_core.inputs import checked_labels
from robcaps_core.interfaces.attack import Attack
from robcaps_core.interfaces.dataset import Split
from robcaps_core.interfaces.model import Model
from robcaps_core.options import Choice, parse_count, parse_seed
from robcaps_core.storage import PathLike


class Plan:
    """What `evaluate` was asked for. Making one runs no model."""

    attack: Attack[Any] | None
    targets: Tensor | None

    def __init__(
        self,
        model: nn.Module,
        data: DataLike,
        attack: str | Choice | None,
        *,
        eps: request.Budgets = None,
        samples: int | str | None = None,
        targets: Tensor | None = None,
        seed: int = 0,
        device: DeviceLike = None,
        batch_size: int | None = None,
        data_dir: PathLike | None = None,
        **options: Any,
    ) -> None:
        check_attack_is_named(attack, options, eps, targets)
        self._model, self._device, split = model, device, as_split(data, "test", data_dir)
        self.split, self.seed, self._batch_size = checked_request(model, split, seed, batch_size)
        read = read_attack(attack, options, targets, split, model) if attack else ("", None, None)
        self.name, self.attack, self.targets = read
        self.budgets = request.read_budgets(eps, self.attack, split) if self.attack else []
        self.indices = request.choose_samples(split, samples, self.seed)

    def victim(self) -> AbstractContextManager[Victim]:
        return under_attack(self._model, self.split, self._device, self._batch_size, self.seed)


def check_attack_is_named(attack: object, options: dict[str, Any], eps: object, targets: object) -> None:
    if attack is None and (options or eps is not None or targets is not None):
        raise RobcapsError("Budgets, targets and attack options need an attack. Name one.")


def checked_request(model: nn.Module, split: Split, seed: int, batch_size: int | None) -> tuple[Split, int, int | None]:
    if not isinstance(model, nn.Module):
        raise RobcapsError(f"The model must be an `nn.Module`, not a {type(model).__name__}. See `load_model`.")
    if isinstance(model, Model) and model.card:
        model.card.check_can_be_scored_on(split)
    return split, parse_seed(seed), None if batch_size is None else parse_count(batch_size, "batch_size")


def read_attack(
    chosen: str | Choice, options: dict[str, Any], targets: Tensor | None, split: Split, model: nn.Module | None = None
) -> tuple[str, Attack[Any], Tensor | None]:
    if targets is not None:
        targets = checked_labels(targets, len(split), "targets")
        options = {"targeted": True} | options
    name, attacker = request.make_attack(chosen, options)
    if targets is not None and not attacker.options.targeted:
        raise RobcapsError("Targets were given with targeted=False. Drop one of the two.")
    if model is not None:
        request.check_attack_fits(name, attacker, model)
    return name, attacker, targets
