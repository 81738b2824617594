"""Expanding a document into its cells. Nothing here reads data or builds a model."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from robcaps.study.document import GRID_KEYS, Document
from robcaps.study.entries import AnyEntry, DataEntry, Entry, EntryReader, ModelEntry, Settings, told_apart
from robcaps.study.section import Section, located
from robcaps_core import fingerprints
from robcaps_core.errors import RobcapsError
from robcaps_core.options import Choice, parse_count, parse_seed

MOST_CELLS = 20_000
DEFAULT_DATASET = "mnist-5k"
_SEED_MARK = "{seed}"


@dataclass(frozen=True)
class Data:
    choice: Choice
    resize: int | None


@dataclass(frozen=True)
class Subject:
    """One model to measure: trained by `recipe` from `seed`, or read from `weights`."""

    title: str
    model: Choice | None
    routing: Choice | None
    defences: tuple[Choice, ...]
    data: Data
    recipe: Choice
    seed: int
    weights: str
    mean: Any
    std: Any

    @cached_property
    def variant(self) -> str:
        """Equal for subjects that differ only in their seeds."""
        return identify(dataclasses.replace(self, title="", seed=0))


@dataclass(frozen=True)
class Task:
    """One cell: a subject under an attack or, in a transfer, several under one another's examples."""

    block: str
    labels: dict[str, str]
    seed: int
    subjects: tuple[Subject, ...]
    test: Data
    attack: Choice | None
    eps: tuple[float, ...]
    samples: int | str | None
    sample_seed: int

    @property
    def is_transfer(self) -> bool:
        return len(self.subjects) > 1

    @cached_property
    def id(self) -> str:
        """Equal for cells that measure the same thing, under whatever block and labels."""
        names = [subject.title for subject in self.subjects] if self.is_transfer else []
        return identify([[(subject.variant, subject.seed) for subject in self.subjects], names, self.measurement])

    @cached_property
    def measurement(self) -> str:
        """Equal for cells that differ only in their models."""
        return identify([self.test, self.attack, self.eps, self.samples, self.sample_seed])

    def __str__(self) -> str:
        who = " and ".join(subject.title for subject in self.subjects)
        attack = f" under {self.labels['attack']}" if self.attack else ""
        return f"{who} on {self.labels['test']}{attack}, seed {self.seed}"


def identify(value: object) -> str:
    return fingerprints.settings_hash(_plain(value))[:20]


def _plain(value: object) -> object:
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if isinstance(value, dict | str | int | float | None) else str(value)


def expand(document: Document, allowed_code: Collection[Path]) -> list[Task]:
    """Every cell, in the document's order. The blocks take what they leave unsaid from the top."""
    top = document.content
    reader = EntryReader(document.folder, allowed_code if document.is_file else None)
    with located(document.origin):
        settings, blocks, size = Settings.read(top), [], 0
        for number, given in enumerate(top.listed("block") or [{"name": top.text("title")}], start=1):
            name = Section(given, "A block").text("name", f"block {number}")
            with located(f"block {name!r}") if "block" in top else nullcontext():
                own = Section(given, "A block", (*GRID_KEYS, "name"))
                blocks.append(_Block(name, Section(top | own, ""), settings.then(Settings.read(own)), reader))
            if (size := size + blocks[-1].size) > MOST_CELLS:
                raise RobcapsError(f"The study has {size:,} cells or more, and the limit is {MOST_CELLS:,}.")
        if settings.eps and not any("attacks" in Section(given, "") for given in (top, *top.listed("block"))):
            raise RobcapsError('Budgets need an attack. Add one, as in attacks = ["pgd"].')
        tasks = [task for block in blocks for task in block.tasks()]
        for (block_name, _, _), count in Counter((t.block, tuple(t.labels.values()), t.seed) for t in tasks).items():
            if count > 1:
                raise RobcapsError(f"The blocks named {block_name!r} hold the same cell twice. Rename one of them.")
    return tasks


class _Block:
    def __init__(self, name: str, section: Section, settings: Settings, reader: EntryReader) -> None:
        self._name, self._section, self._settings = name, section, settings
        self._models = self._entries("models", reader.model, None)
        self._routings = self._entries("routings", reader.routing, "default")
        self._defences = self._entries("defences", reader.defence, "none")
        self._datasets = self._entries("datasets", reader.dataset, DEFAULT_DATASET)
        self._attacks = self._entries("attacks", reader.attack, "none")
        self._seeds = _seeds(section.get("seeds", 1))
        self._sample_seed = parse_seed(section.get("sample_seed", 0))
        self._transfer = section.flag("transfer")
        if not any(model.routing for model in self._models) and any(entry.choice for entry in self._routings):
            raise RobcapsError("routings are given, and no model here is a capsule model that is to be trained.")
        variants = sum(len(self._routings) if model.routing else 1 for model in self._models) * len(self._defences)
        if self._transfer and (variants < 2 or not all(attack.choice for attack in self._attacks)):
            raise RobcapsError("A transfer needs two models or more, and an attack.")
        tests = sum(len(dataset.tests) for dataset in self._datasets)
        self.size = variants * tests * len(self._attacks) * len(self._seeds)

    def _entries(self, key: str, read: Callable[[object], AnyEntry], default: str | None) -> list[AnyEntry]:
        given = self._section.listed(key) if key in self._section or default is None else [default]
        if not given:
            raise RobcapsError(f'{key} must list one entry or more, as in {key} = ["{default or "lenet"}"].')
        with located(key):
            return told_apart([read(item) for item in given], key)

    def tasks(self) -> Iterator[Task]:
        """Seed by seed, so that an unfinished study already has one of every figure."""
        for seed, dataset in itertools.product(self._seeds, self._datasets):
            members = list(self._members(dataset, seed))
            if self._transfer:
                groups = [(dict.fromkeys(members[0][0], ""), tuple(subject for _, subject in members))]
            else:
                groups = [(labels, (subject,)) for labels, subject in members]
            for (labels, subjects), test, attack in itertools.product(groups, dataset.tests, self._attacks):
                # One checkpoint gives one measurement, however many seeds there are.
                if all(subject.weights and subject.seed != seed for subject in subjects):
                    continue
                settings = self._settings.then(dataset.settings).then(attack.settings)
                yield Task(
                    self._name,
                    labels | {"dataset": dataset.label, "test": test.label, "attack": attack.label},
                    seed,
                    subjects,
                    Data(test.choices[0], dataset.resize),
                    attack.choice,
                    (settings.eps or ()) if attack.choice else (),
                    settings.samples,
                    self._sample_seed,
                )

    def _members(self, dataset: DataEntry, seed: int) -> Iterator[tuple[dict[str, str], Subject]]:
        for model, defence in itertools.product(self._models, self._defences):
            routings = self._routings if model.routing else [Entry("")]
            for routing in routings:
                labels = {"model": model.label, "routing": routing.label or model.routing or ""}
                details = [f"{labels['routing']} routing"] if routing.choice else []
                details += [defence.label] if defence.label else []
                title = f"{model.label} ({', '.join(details)})" if details else model.label
                yield labels | {"defence": defence.label}, self._subject(title, model, routing, defence, dataset, seed)

    def _subject(
        self, title: str, model: ModelEntry, routing: Entry, defence: Entry, dataset: DataEntry, seed: int
    ) -> Subject:
        settings = Settings() if model.weights else self._settings.then(dataset.settings).then(model.settings)
        return Subject(
            title,
            model.choice,
            routing.choice or (Choice(model.routing) if model.routing else None),
            defence.choices,
            Data(dataset.choices[0], dataset.resize),
            Choice(settings.recipe or "quick", **settings.train),
            self._seeds[0] if model.weights and _SEED_MARK not in model.weights else seed,
            model.weights.replace(_SEED_MARK, str(seed)),
            model.mean,
            model.std,
        )


def _seeds(given: object) -> Sequence[int]:
    if not isinstance(given, list | tuple):
        return range(parse_seed(parse_count(given, "seeds (how many, or a list of them)")))
    if not given:
        raise RobcapsError("seeds must list one seed or more.")
    return list(dict.fromkeys(map(parse_seed, given)))
