"""`train`."""

import copy
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from robcaps_core import distributed, fingerprints, storage
from robcaps_core.datasets import DataLike, as_split, class_count
from robcaps_core.devices import DeviceLike, choose_device, device_name, seeded
from robcaps_core.errors import RobcapsError, UnknownNameError, first_line
from robcaps_core.evaluation.victim import under_attack
from robcaps_core.interfaces.dataset import Split
from robcaps_core.interfaces.model import Model
from robcaps_core.models import building
from robcaps_core.models.card import ModelCard
from robcaps_core.models.checkpoints import load_weights, read_weights, save_model
from robcaps_core.models.normalise import Statistics
from robcaps_core.models.seen import remember
from robcaps_core.models.wrapper import Wrapper, wrap
from robcaps_core.options import Choice, parse_seed
from robcaps_core.progress import listener
from robcaps_core.storage import PathLike
from robcaps_core.training import cache
from robcaps_core.training.holdout import holdout_of
from robcaps_core.training.loop import Trainer
from robcaps_core.training.recipe import Recipe, TrainingTask
from robcaps_core.training.replicas import as_in_first


def train(
    model: str | Choice | nn.Module,
    dataset: DataLike,
    *,
    recipe: str | Choice = "quick",
    defence: building.Defences = None,
    routing: str | Choice | None = None,
    mean: Statistics = None,
    std: Statistics = None,
    seed: int = 0,
    retrain: bool = False,
    device: DeviceLike = None,
    data_dir: PathLike | None = None,
    **changes: Any,
) -> Model:
    """Train a named model, or a copy of any module. Other keywords, such as `epochs`, change the recipe.

    A named model is cached, and its interrupted run resumes; `retrain` starts afresh.
    The result is in evaluation mode, on the CPU unless a `device` is named.
    """
    seed, where, defences = parse_seed(seed), choose_device(device), building.read_defences(defence)
    if isinstance(model, str | Choice):
        building.model_plugin(Choice.of(model).name)
    split = as_split(dataset, "train", data_dir)
    with torch.inference_mode(False), torch.enable_grad(), seeded(seed, where):
        fresh = _untrained(model, split, {"routing": routing, "mean": mean, "std": std}, seed, where)
        assert fresh.card is not None
        card = replace(fresh.card, class_names=split.class_names)
        choice = Choice.of(recipe, **changes)
        defences = building.settled_defences(defences, fresh, split, choice.name.lower())
        settings = choose_recipe(fresh, choice, split, where, defences)
        training = _describe(split, choice.name.lower(), settings, seed, where)
        distributed.check_same("models, data or recipes", lambda: (card, defences, training))
        defences, wrappers = _without_last_wrappers(defences)
        run = _Run(fresh, replace(card, training=training), split, settings, defences, where)
        path = None
        if not isinstance(model, nn.Module):
            path = cache.cache_path(fresh, replace(card, defences=defences), training, run.defences)
        trained = run.train(None) if path is None else run.through_cache(path, retrain)
        assert trained.card is not None
        trained = building.defended(trained.to(where), trained.card, wrappers, lambda: holdout_of(split, training))
        as_in_first(trained)
    return trained.eval().to("cpu" if device is None else where)


def _without_last_wrappers(choices: tuple[Choice, ...]) -> tuple[tuple[Choice, ...], tuple[Choice, ...]]:
    """Wrappers that come after all training are added afterwards, so that changing them retrains nothing."""
    trains = [defence.changes_training for defence in building.make_defences(choices)]
    count = max((number for number, does in enumerate(trains, start=1) if does), default=0)
    return choices[:count], choices[count:]


def choose_recipe(
    model: Model, choice: Choice, split: Split, device: torch.device, defences: Sequence[Choice] = ()
) -> Recipe:
    """The model's recipe of that name for this data, device and defences, with the choice's changes."""
    mirrors = bool(split.dataset and split.dataset.mirrors)
    made = building.make_defences(defences)
    attacked = any(defence.attacks for defence in made)
    task = TrainingTask(len(split), split.shape, class_count(split), mirrors, device.type == "cuda", attacked)
    recipes, name = model.recipes(task), choice.name.lower()
    if name not in recipes:
        raise UnknownNameError("recipe", choice.name, recipes)
    recipe = recipes[name]
    for defence in sorted(made, key=lambda defence: not defence.changes_training):  # wrappers have the last word
        recipe = defence.adapt(recipe, name, task)
    return recipe.updated(choice.options, "train")


def _untrained(
    given: str | Choice | nn.Module, split: Split, architecture: dict[str, Any], seed: int, device: torch.device
) -> Model:
    classes = class_count(split)
    if not isinstance(given, nn.Module):
        model = building.build_model(given, shape=split.shape, classes=classes, seed=seed, **architecture)
    elif any(value is not None for value in architecture.values()):
        raise RobcapsError("routing, mean and std apply to a named model. Normalise a module with `robcaps.wrap`.")
    else:
        model = _copy_with_card(given if isinstance(given, Model) else wrap(given), split.shape, classes)
    if model.rejects:
        raise RobcapsError("Training would outdate this model's detector. Train the model inside, with the defence.")
    if not any(weight.requires_grad for weight in model.parameters()):
        raise RobcapsError("The model has no trainable weights.")
    if isinstance(given, nn.Module) or isinstance(model, Wrapper):
        with under_attack(model, split, device, None, seed) as victim:
            if victim.classes < classes:
                raise RobcapsError(f"The model scores {victim.classes} classes, and the data has {classes}.")
    return model


def _copy_with_card(given: Model, shape: tuple[int, int, int], classes: int) -> Model:
    try:
        model = copy.deepcopy(given).float()
    except (RuntimeError, TypeError) as error:
        raise RobcapsError(
            f"Training works on a copy, and this module cannot be copied ({first_line(error)}). "
            "Name a function that builds it, as `file.py:factory`."
        ) from error
    if model.card is None and isinstance(model, Wrapper):
        options = {"scores": model.given_scores} if model.given_scores else {}
        mean, std = model.normalise.statistics
        model.card = ModelCard(type(model.module).__name__, options, shape, classes, mean=mean, std=std)
    model.card = model.card or ModelCard(type(model).__name__, {}, shape, classes)
    return model


def _describe(split: Split, recipe: str, settings: Recipe, seed: int, device: torch.device) -> dict[str, Any]:
    dataset = split.dataset
    return {
        "dataset": dataset.name if dataset else "tensors",
        "source": (dataset.source or dataset.name) if dataset else "",
        "data_sha256": split.digest(),
        "recipe": recipe,
        "settings": settings.to_dict(),
        "seed": seed,
        "device": device.type,
        "versions": fingerprints.versions(),
    }


class _Run:
    """One model's training, from its first weights to a defended model with a full card."""

    def __init__(
        self,
        model: Model,
        card: ModelCard,
        split: Split,
        recipe: Recipe,
        choices: tuple[Choice, ...],
        device: torch.device,
    ) -> None:
        self._model, self._card, self._split, self._recipe = model, card, split, recipe
        self._choices, self._device = choices, device
        self._training = card.training or {}
        self._title = f"{card.name} on {self._training['dataset']}"
        self.defences = building.make_defences(choices)

    def through_cache(self, path: Path, retrain: bool) -> Model:
        """Only process 0 touches the cache, so machines that train together need no common disk."""
        state = path.with_suffix(".unfinished")
        with ExitStack() as stack:

            def look_up() -> tuple[dict[str, Tensor], ModelCard] | None:
                stack.enter_context(storage.locked(path, "training the same model"))
                storage.remove_abandoned(path.parent, state.suffix)
                if retrain:
                    state.unlink(missing_ok=True)
                return _read(path) if path.exists() and not retrain else None

            if cached := distributed.from_first(look_up):
                listener().note(f"Using the cached {self._title}, trained by the {self._training['recipe']} recipe.")
                tensors, card = cached
                model = building.defended(self._model, replace(card, defences=()), card.defences)
                load_weights(model, tensors, path, card.name)
                return model
            trained = self.train(state)
            if not distributed.rank():
                save_model(trained, path)
                state.unlink(missing_ok=True)
                listener().note(f"Cached as {path}")
            return trained

    def train(self, state: Path | None) -> Model:
        hardened = f", with {' and '.join(choice.name for choice in self._choices)}" if self._choices else ""
        listener().note(f"Training {self._title} by the {self._training['recipe']} recipe{hardened}.")
        model = self._model.to(self._device)
        trainer = Trainer(model, self._split, self._recipe, self.defences, self._training["seed"], state)
        trainer.run(f"Training {self._card.name}")
        outcome = {
            "hardware": device_name(self._device),
            **({"processes": distributed.world_size()} if distributed.world_size() > 1 else {}),
            "seconds": trainer.seconds,
            "kept": trainer.kept,
            "flags": trainer.flags,
        }
        for flag in trainer.flags:
            listener().note(flag)
        earlier = model.card.training["seen"] if model.card and model.card.training else []
        details = {"history": trainer.history, "seen": remember(self._split, earlier)}
        card = replace(self._card, training=self._training | outcome | details)
        return building.defended(model, card, self._choices, lambda: holdout_of(self._split, self._training))


def _read(path: Path) -> tuple[dict[str, Tensor], ModelCard] | None:
    try:
        tensors, card = read_weights(path)
    except RobcapsError:
        card = None
    if card is None:
        listener().note(f"{path} is damaged, and is made again.")
        return None
    return tensors, card
