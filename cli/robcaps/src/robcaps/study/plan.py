"""Rehearsing a study on untrained models: every fault is found, and every cell gets its key, before any training."""

import uuid
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from robcaps.study.data import Library, UnavailableError
from robcaps.study.grid import Subject, Task, identify
from robcaps.study.section import located
from robcaps_core import Model, RobcapsError, Split, fingerprints, load_model, wrap
from robcaps_core.datasets import class_count
from robcaps_core.evaluation import request
from robcaps_core.evaluation.identity import evaluation_key
from robcaps_core.models import building
from robcaps_core.models.card import ModelCard
from robcaps_core.models.factories import factory_source_hash, names_a_file
from robcaps_core.progress import listener
from robcaps_core.training.api import choose_recipe
from robcaps_core.training.cache import cache_path


class _MisfitError(RobcapsError):
    """A defence or an attack that this model cannot take, though another of the grid may."""


@dataclass(frozen=True)
class Rehearsal:
    """What an untrained model says about the trained one."""

    key: str  # of all that determines the weights but the seed, as in the model cache
    code: str  # of all the source that runs when it is evaluated
    card: ModelCard
    has_votes: bool
    stamp: tuple[int, int] | None = None  # of the file of given weights
    own_source: str = ""


@dataclass
class Plan:
    """Each task has a key or a reason, by its id."""

    rehearsals: dict[str, Rehearsal] = field(default_factory=dict)
    keys: dict[str, str] = field(default_factory=dict)
    not_run: dict[str, str] = field(default_factory=dict)

    def model_key(self, subject: Subject) -> str:
        key = self.rehearsals[subject.variant].key
        return key if subject.weights else f"{key}-seed{subject.seed}"


def evaluation_keywords(task: Task, device: torch.device) -> dict[str, Any]:
    return {"eps": task.eps or None, "samples": task.samples, "seed": task.sample_seed, "device": device}


def weights_stamp(subject: Subject) -> tuple[int, int] | None:
    path = Path(subject.weights)
    return (path.stat().st_mtime_ns, path.stat().st_size) if path.is_file() else None


def untrained(subject: Subject, library: Library) -> Model:
    assert subject.model is not None
    test = library.split(subject.data, "test")
    architecture = {"routing": subject.routing, "mean": subject.mean, "std": subject.std}
    return building.build_model(subject.model, shape=test.shape, classes=class_count(test), seed=0, **architecture)


def own_source(subject: Subject, library: Library) -> str:
    """The hash of a user's model files. They are run afresh for each model, so an edit takes effect at once."""
    if subject.model is None or not names_a_file(subject.model.name):
        return ""
    untrained(subject, library)  # which imports what the file imports
    return factory_source_hash(subject.model.name)


def obtain(subject: Subject, library: Library, device: torch.device) -> Model:
    """The model itself, from its weights, from the cache or by training."""
    data: Any = subject.data.choice
    if subject.data.resize:
        calibrates = any(defence.calibrates for defence in building.make_defences(subject.defences))
        data = library.split(subject.data, "test" if subject.weights and not calibrates else "train")
    elif not subject.weights:
        data = library.split(subject.data, "train")
    return load_model(
        subject.model,
        data,
        weights=subject.weights or None,
        routing=subject.routing,
        defence=subject.defences,
        recipe=subject.recipe,
        mean=subject.mean,
        std=subject.std,
        seed=subject.seed,
        device=device,
        data_dir=library.data_dir,
    )


def make_plan(tasks: Sequence[Task], library: Library, device: torch.device) -> Plan:
    planner = _Planner(library, device)
    by_data = defaultdict(list)  # so that each data set is read once
    for task in tasks:
        by_data[identify(task.subjects[0].data)].append(task)
    with listener().task("Checking the study", len(tasks)) as advance:
        for group in by_data.values():
            for task in group:
                planner.add(task)
                advance(1)
    _check_something_fits(tasks, planner.misfits, planner.plan)
    return planner.plan


def _check_something_fits(tasks: Sequence[Task], misfits: set[str], plan: Plan) -> None:
    """A defence or an attack that no model of its block can take is a mistake, and not a gap in the grid."""
    for axis in ("defence", "attack"):
        fitting = {(task.block, task.labels[axis]) for task in tasks if task.id not in misfits}
        for task in tasks:
            if (task.block, task.labels[axis]) not in fitting:
                raise RobcapsError(f"In {task.block!r}, {task}: {plan.not_run[task.id]}")


class _Planner:
    def __init__(self, library: Library, device: torch.device) -> None:
        self._library, self._device = library, device
        self._measurements: dict[str, str] = {}
        self._refusals: dict[str, str] = {}
        self._scored: set[str] = set()
        self.misfits: set[str] = set()
        self.plan = Plan()

    def add(self, task: Task) -> None:
        with located(f"In {task.block!r}, {task}"):
            try:
                self.plan.keys[task.id] = self._key(task)
            except (UnavailableError, _MisfitError) as error:
                self.plan.not_run[task.id] = str(error)
                self.misfits.update([task.id] if isinstance(error, _MisfitError) else [])

    def _key(self, task: Task) -> str:
        test = self._library.split(task.test, "test")
        rehearsals = [self._rehearsal(subject) for subject in task.subjects]
        for subject, rehearsal in zip(task.subjects, rehearsals, strict=True):
            if (pair := identify([subject.variant, task.test])) not in self._scored:
                rehearsal.card.check_can_be_scored_on(test)
                self._scored.add(pair)
        if task.measurement not in self._measurements:
            keywords = evaluation_keywords(task, self._device)
            self._measurements[task.measurement] = evaluation_key(_any_model(test), test, task.attack, **keywords)
        if task.attack:
            name, attack = request.make_attack(task.attack, {})
            if "votes" in attack.needs and not any(rehearsal.has_votes for rehearsal in rehearsals):
                raise _MisfitError(f"{name} follows capsule votes, and {task.subjects[0].title} has none.")
        models = [[self.plan.model_key(subject) for subject in task.subjects], [item.code for item in rehearsals]]
        names = [subject.title for subject in task.subjects] if task.is_transfer else []
        return identify([self._measurements[task.measurement], models, names])

    def _rehearsal(self, subject: Subject) -> Rehearsal:
        if subject.variant in self._refusals:
            raise _MisfitError(self._refusals[subject.variant])
        if subject.variant not in self.plan.rehearsals:
            rehearsal = self._given(subject) if subject.weights else self._to_train(subject)
            self.plan.rehearsals[subject.variant] = replace(rehearsal, own_source=own_source(subject, self._library))
        return self.plan.rehearsals[subject.variant]

    def _given(self, subject: Subject) -> Rehearsal:
        stamp = weights_stamp(subject)
        try:
            model = obtain(subject, self._library, self._device)
        except RobcapsError as error:
            if not subject.defences or isinstance(error, UnavailableError):
                raise
            obtain(replace(subject, defences=()), self._library, self._device)  # raises if the weights are at fault
            self._refusals[subject.variant] = str(error)
            raise _MisfitError(str(error)) from error
        return replace(_rehearsed(model, self._code(model, subject), {"dataset": "given"}), stamp=stamp)

    def _to_train(self, subject: Subject) -> Rehearsal:
        split, bare = self._library.split(subject.data, "train"), untrained(subject, self._library)
        assert bare.card is not None
        code = self._code(bare, subject)
        try:
            defences = building.read_defences(subject.defences)
            defences = building.settled_defences(defences, bare, split, subject.recipe.name)
            model = building.defended(bare, bare.card, defences)
        except RobcapsError as error:
            self._refusals[subject.variant] = str(error)
            raise _MisfitError(str(error)) from error
        training = {
            "dataset": split.dataset.name if split.dataset else "",
            "data_sha256": self._library.training_digest(subject.data),
            "recipe": subject.recipe.name,
            "settings": choose_recipe(bare, subject.recipe, split, self._device, defences).to_dict(),
            "device": self._device.type,
            "versions": fingerprints.versions(),
        }
        return _rehearsed(model, code, training)

    def _code(self, model: Model, subject: Subject) -> str:
        """It also runs the model, which finds one that does not fit the images."""
        return evaluation_key(model, self._library.split(subject.data, "test"), samples=2, device=self._device)


def _rehearsed(model: Model, code: str, training: dict[str, Any]) -> Rehearsal:
    assert model.card is not None
    path = cache_path(model, model.card, training, building.make_defences(model.card.defences))
    # Where source cannot be read, an edit would go unseen, so nothing stored may match.
    return Rehearsal(path.stem if path else uuid.uuid4().hex, code, model.card, model.has_votes)


def _any_model(test: Split) -> Model:
    """Stands in for every model in the key of a measurement, which is then made once and from no weights.

    Its classes are torch's and the core's, so that an edit to the front end outdates no result.
    """
    scores = nn.utils.skip_init(nn.Linear, test.shape[0], class_count(test))
    with torch.no_grad():
        scores.weight.zero_()
        scores.bias.copy_(-torch.arange(len(scores.bias)))
    model = wrap(nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), scores), scores="logits")
    model.has_votes = True
    return model
