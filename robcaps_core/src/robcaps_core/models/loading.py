"""`load_model`: from a weights file, or from the cache, training on first use."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from robcaps_core import fingerprints
from robcaps_core.datasets import DataLike, as_split, class_count
from robcaps_core.devices import DeviceLike, choose_device, seeded
from robcaps_core.errors import RobcapsError
from robcaps_core.interfaces.model import Model
from robcaps_core.models import building
from robcaps_core.models.card import ModelCard
from robcaps_core.models.checkpoints import load_weights, read_weights
from robcaps_core.models.factories import FactoryOptions, names_a_file
from robcaps_core.models.normalise import Statistics, normaliser_of, read_statistics
from robcaps_core.models.wrapper import Wrapper
from robcaps_core.options import Choice
from robcaps_core.plugins.registry import registry
from robcaps_core.progress import listener
from robcaps_core.storage import PathLike
from robcaps_core.training.api import train
from robcaps_core.training.holdout import holdout_of
from robcaps_core.training.replicas import as_in_first


def load_model(
    name: str | Choice | None = None,
    dataset: DataLike | None = None,
    *,
    weights: PathLike | None = None,
    routing: str | Choice | None = None,
    defence: building.Defences = None,
    recipe: str | Choice = "quick",
    mean: Statistics = None,
    std: Statistics = None,
    seed: int = 0,
    retrain: bool = False,
    device: DeviceLike = None,
    data_dir: PathLike | None = None,
    **options: Any,
) -> Model:
    """Return a trained model in evaluation mode, on the CPU unless a `device` is named.

    With `weights` it is read from that file. Otherwise it is trained on `dataset` by `recipe` and cached.
    `name` is a registered model or `file.py:factory`, and other keywords are its options.
    """
    choice = None if name is None else Choice.of(name, **options)
    defences = building.read_defences(defence)
    tensors, card = (None, None) if weights is None else read_weights(weights)
    if weights is not None and retrain:
        raise RobcapsError("Weights were given, so there is nothing to retrain. Drop one of the two.")
    if weights is not None and tensors is not None and card is not None:
        _check_card_agrees(card, weights, choice, routing, mean, std)
        _check_defences_agree(card, weights, defence)
        plugin = building.model_plugin(choice.name) if choice else registry().find("model", card.name)
        if choice and names_a_file(choice.name):
            card = replace(card, options=card.options | dict(choice.options))
        with seeded(0, choose_device("cpu")):
            bare = building.build_from_card(card, plugin)
        model = building.defended(bare, replace(card, defences=()), card.defences)
        load_weights(model, tensors, weights, card.name)
        return _with_wrappers(_placed(model, device), defences, dataset, data_dir)

    if choice is None or dataset is None:
        why = "These weights do not say what they are for" if weights else "Without weights a model is trained"
        raise RobcapsError(f"{why}, so name both the model and the data set.")
    architecture: dict[str, Any] = {"routing": routing, "mean": mean, "std": std}
    # A factory, in a file or registered, may have loaded weights itself.
    if weights is not None or issubclass(building.model_plugin(choice.name).options, FactoryOptions):
        test = as_split(dataset, "test", data_dir)
        sizes: dict[str, Any] = {"shape": test.shape, "classes": class_count(test)}
        model = building.build_model(choice, **sizes, **architecture, seed=0)
        if weights is not None and tensors is not None:
            load_weights(model.module if isinstance(model, Wrapper) else model, tensors, weights, choice.name)
            _note_normalisation(model, weights, given=mean is not None or std is not None)
            return _with_wrappers(_placed(model, device), defences, dataset, data_dir)
        if not retrain and _same_weights(model, building.build_model(choice, **sizes, **architecture, seed=1)):
            if not any(item.changes_training for item in building.make_defences(defences)):
                listener().note(f"{choice.name} brings its own weights, so it is not trained.")
                return _with_wrappers(_placed(model, device), defences, dataset, data_dir)
            listener().note(f"{choice.name} brings its own weights, and training with the defence starts from them.")
    settings: dict[str, Any] = {"recipe": recipe, "defence": defences, "seed": seed, "device": device}
    return train(choice, dataset, **settings, **architecture, data_dir=data_dir, retrain=retrain)


def _placed(model: Model, device: DeviceLike) -> Model:
    return model.eval() if device is None else model.eval().to(choose_device(device))


def _same_weights(one: Model, other: Model) -> bool:
    """A factory that gives the same weights under two seeds has loaded them, and training would spoil them."""
    return fingerprints.tensor_hash(one.parameters()) == fingerprints.tensor_hash(other.parameters())


def _with_wrappers(
    model: Model, defences: tuple[Choice, ...], dataset: DataLike | None, data_dir: PathLike | None
) -> Model:
    """Add the defences that the weights lack, which is possible only for those that need no training."""
    assert model.card is not None
    added = [choice for choice in defences if choice.name not in {held.name for held in model.card.defences}]
    for choice, defence in zip(added, building.make_defences(added), strict=True):
        if defence.changes_training:
            raise RobcapsError(f"These weights were not trained with {choice.name}. Drop them, to train with it.")
        # Bare tensors might be the test images, which only a record of the training could rule out.
        if defence.calibrates and (dataset is None or (isinstance(dataset, tuple | list) and not model.card.training)):
            raise RobcapsError(
                f"{choice.name} is calibrated on validation images, so name the data set that holds its training split."
            )
    card, source = model.card, "" if dataset is None else dataset
    model = building.defended(
        model, card, added, lambda: holdout_of(as_split(source, "train", data_dir), card.training)
    )
    return (as_in_first(model) if added else model).eval()


def _note_normalisation(model: Model, weights: PathLike, *, given: bool) -> None:
    layer = normaliser_of(model)
    if layer is not None and not given:
        mean, std = (",".join(f"{value:.4g}" for value in values) for values in layer.statistics)
        listener().note(f"{weights} does not say how it normalises. Using mean {mean} and std {std}.")


def _check_card_agrees(
    card: ModelCard,
    weights: PathLike,
    choice: Choice | None,
    routing: str | Choice | None,
    mean: Statistics,
    std: Statistics,
) -> None:
    """Refuse a request that contradicts the checkpoint, and code that only the checkpoint names."""
    is_own = names_a_file(card.name)
    if choice is None and not registry().has("model", card.name):
        raise RobcapsError(f"{weights} was made from {card.name!r}. Name that model too: a checkpoint runs no code.")
    asked: dict[str, tuple[object, object]] = {}
    if choice and not names_a_file(choice.name):
        plugin = building.model_plugin(choice.name)
        asked["model"] = (plugin.name, Path(card.name).name if is_own else card.name)
        asked |= _differences(choice, plugin.configure(choice.options).to_dict(), card.options)
    if routing is not None:
        rule = registry().resolve("routing", routing)
        asked["routing"] = (rule.name, card.routing and card.routing.name)
        asked |= _differences(Choice.of(routing), rule.options, card.routing.options if card.routing else {})
    for what, given, stored in (("mean", mean, card.mean), ("std", std, card.std)):
        if given is not None:
            asked[what] = (read_statistics(given, what), stored or "its own")
    for what, (wanted, held) in asked.items():
        if wanted != held:
            raise RobcapsError(f"{weights} holds {what} {held}, not {wanted}.")


def _check_defences_agree(card: ModelCard, weights: PathLike, chosen: building.Defences) -> None:
    """Refuse to pass off weights as trained under other options, such as another budget."""
    stored = {held.name: held.options for held in card.defences}
    for choice, resolved in zip(building.listed_defences(chosen), building.read_defences(chosen), strict=True):
        if resolved.name in stored:
            for what, (wanted, held) in _differences(choice, resolved.options, stored[resolved.name]).items():
                if wanted is not None and str(wanted).lower() != str(held).lower():
                    raise RobcapsError(f"{weights} holds {resolved.name} with {what} {held}, not {wanted}.")


def _differences(choice: Choice, resolved: Any, stored: Any) -> dict[str, tuple[object, object]]:
    """Pair each option that the caller spelled out with its stored value."""
    return {key: (value, stored.get(key)) for key, value in resolved.items() if key in choice.options}
