"""The entries of a study's lists, each checked against its plugin's own declaration."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from robcaps.study.section import Section
from robcaps_core.errors import RobcapsError, UnknownNameError
from robcaps_core.models.factories import factory_plugin, names_a_file
from robcaps_core.options import Choice, parse_count, parse_number
from robcaps_core.plugins.declaration import Plugin
from robcaps_core.plugins.registry import registry
from robcaps_core.training.recipe import Recipe

LARGEST_RESIZE = 1024
_SETTING_KEYS = ("recipe", "train", "eps", "samples")


@dataclass(frozen=True)
class Settings:
    """What the top, a block, a data set, and last a model or an attack, may each set for its cells."""

    recipe: str = ""
    train: dict[str, Any] = field(default_factory=dict)
    eps: tuple[float, ...] | None = None  # empty asks for the default budgets
    samples: int | str | None = None

    @classmethod
    def read(cls, section: Section, keys: Collection[str] = _SETTING_KEYS) -> "Settings":
        own = Section({key: value for key, value in section.items() if key in keys}, "")
        train = Section(own.get("train", {}), "train")
        if "seed" in train:
            raise RobcapsError("A study's training seeds are its key `seeds`, as in seeds = [0, 1, 2].")
        checked = Recipe().updated(train, "train").to_dict()
        return cls(
            own.text("recipe").lower(),
            {name: checked[name] for name in train},
            tuple(sorted(_budgets(own.listed("eps")))) if "eps" in own else None,
            _samples(own["samples"]) if "samples" in own else None,
        )

    def then(self, later: "Settings") -> "Settings":
        eps = self.eps if later.eps is None else later.eps
        return Settings(later.recipe or self.recipe, self.train | later.train, eps, later.samples or self.samples)


def _budgets(given: Sequence[object]) -> set[float]:
    items = (part for item in given for part in (item.split(",") if isinstance(item, str) else [item]))
    return {parse_number(item, "A budget") for item in items}


def _samples(given: object) -> int | str:
    return "all" if str(given).lower() == "all" else parse_count(given, "samples (a number, or 'all')")


@dataclass(frozen=True)
class Entry:
    label: str
    choices: tuple[Choice, ...] = ()  # none for the default routing, no defence or no attack; several in a stack
    settings: Settings = Settings()

    @property
    def choice(self) -> Choice | None:
        return self.choices[0] if self.choices else None


@dataclass(frozen=True)
class ModelEntry(Entry):
    routing: str | None = None  # its default; None when it does not route, or a checkpoint says
    weights: str = ""
    mean: Any = None
    std: Any = None


@dataclass(frozen=True)
class DataEntry(Entry):
    resize: int | None = None
    tests: tuple[Entry, ...] = ()


AnyEntry = TypeVar("AnyEntry", bound=Entry)


def told_apart(entries: Sequence[AnyEntry], what: str) -> list[AnyEntry]:
    """Entries of one name take their options into their labels."""
    counts = Counter(entry.label for entry in entries)
    labelled = [replace(entry, label=_with_options(entry)) if counts[entry.label] > 1 else entry for entry in entries]
    for label, count in Counter(entry.label for entry in labelled).items():
        if count > 1:
            raise RobcapsError(f"Two {what} are called {label or 'none'!r}. Drop one, or give each its own label.")
    return labelled


def _with_options(entry: Entry) -> str:
    pairs = [pair for choice in entry.choices for pair in choice.options.items()]
    options = ", ".join(
        f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}" for name, value in pairs
    )
    return f"{entry.label} ({options})" if options else entry.label


class EntryReader:
    """Reads entries whose paths start from `folder`. `allowed` is the code that may run; None allows any."""

    def __init__(self, folder: Path, allowed: Collection[Path] | None) -> None:
        self._folder, self._allowed = folder, allowed

    def model(self, given: object) -> ModelEntry:
        keys = ("weights", "mean", "std", "recipe", "train")
        section = _as_section(given, "A model")
        weights, settings = section.text("weights"), Settings.read(section, keys)
        if weights and (settings.recipe or settings.train):
            raise RobcapsError("A model with weights is not trained, so it takes no recipe or train settings.")
        name = section.text("name", "" if weights else None)
        if name:
            plugin = self._model_plugin(name)
            choices: tuple[Choice, ...] = (_configured(plugin, section, keys),)
            routing = None if weights else plugin.routing
        else:
            Section(section, "A model", (*keys, "name", "label"))
            choices, routing = (), None
        label = Path(weights).stem if weights else name if names_a_file(name) else choices[0].name
        path = str(self._path(weights)) if weights else ""
        mean, std = section.get("mean"), section.get("std")
        return ModelEntry(section.text("label", label), choices, settings, routing, path, mean, std)

    def routing(self, given: object) -> Entry:
        return _plugin_entry("routing", given, "default")

    def defence(self, given: object) -> Entry:
        """A list is a stack."""
        layers = [_plugin_entry("defence", item, "none") for item in (given if isinstance(given, list) else [given])]
        label = " + ".join(layer.label for layer in layers if layer.label)
        return Entry(label, tuple(choice for layer in layers for choice in layer.choices))

    def attack(self, given: object) -> Entry:
        return _plugin_entry("attack", given, "none", ("eps", "samples"))

    def dataset(self, given: object) -> DataEntry:
        section = _as_section(given, "A data set")
        entry = self._data(section, (*_SETTING_KEYS, "resize", "tests"))
        tests = [self._data(_as_section(test, "A test set"), ()) for test in section.listed("tests")]
        # Its own name stands for itself, options and all.
        tests = [entry if test.choices == (Choice(entry.choices[0].name),) else test for test in tests]
        resize = parse_count(section["resize"], "resize") if "resize" in section else None
        if resize and resize > LARGEST_RESIZE:
            raise RobcapsError(f"resize must be at most {LARGEST_RESIZE}, not {resize}.")
        return DataEntry(**vars(entry), resize=resize, tests=tuple(told_apart(tests or [entry], "test sets")))

    def _data(self, section: Section, keys: Sequence[str]) -> Entry:
        name, plugins = section.text("name", None), registry().of_kind("dataset")
        readers = [plugin for plugin in plugins if plugin.opens_paths]
        looks_like_a_path = name and (self._path(name).exists() or Path(name).suffix or len(Path(name).parts) > 1)
        if registry().has("dataset", name):
            choice = _configured(registry().find("dataset", name), section, keys)
            name = choice.name
        elif readers and looks_like_a_path:
            choice = Choice(str(self._path(name)), **_configured(readers[0], section, keys).options)
        else:
            raise UnknownNameError("dataset", name, (plugin.name for plugin in plugins if not plugin.opens_paths))
        return Entry(section.text("label", name), (choice,), Settings.read(section, keys))

    def _model_plugin(self, name: str) -> Plugin:
        if not names_a_file(name):
            return registry().find("model", name)
        file, colon, factory = name.rpartition(":") if ".py:" in name.lower() else (name, "", "")
        plugin = factory_plugin(f"{self._path(file)}{colon}{factory}")
        if self._allowed is not None and self._path(file).resolve() not in self._allowed:
            raise RobcapsError(
                f"The model {name!r} runs the code in {self._path(file)}, which a study file cannot do by itself. "
                f"If you trust it, add --allow-code {self._path(file)}"
            )
        return plugin

    def _path(self, given: str) -> Path:
        if "\0" in given or len(given) > 1000:
            raise RobcapsError(f"{given[:40]!r} is neither a name nor a path.")
        return (self._folder / Path(given).expanduser()).absolute()


def _as_section(given: object, what: str) -> Section:
    return Section({"name": given} if isinstance(given, str) else given, f"{what} that is not a name in quotes")


def _plugin_entry(kind: str, given: object, absent: str, keys: Sequence[str] = ()) -> Entry:
    """The name `absent` stands for going without."""
    section = _as_section(given, f"The {kind}")
    name = section.text("name", None)
    if name.lower() == absent:
        Section(section, "", ("name", *(key for key in keys if key != "eps")))
        return Entry("", (), Settings.read(section, keys))
    if not registry().has(kind, name):
        raise UnknownNameError(kind, name, [absent, *(plugin.name for plugin in registry().of_kind(kind))])
    choice = _configured(registry().find(kind, name), section, keys)
    return Entry(section.text("label", choice.name), (choice,), Settings.read(section, keys))


def _configured(plugin: Plugin, section: Section, keys: Sequence[str]) -> Choice:
    """The plugin with the options that the entry spells out: every key that is not the study's own."""
    own, declared = ("name", "label", *keys), plugin.configure({}).to_dict()
    options = section.without(own)
    for key in options.keys() - declared.keys():
        raise UnknownNameError("key", key, {*own, *declared}, where=f" of {plugin.kind} {plugin.name!r}")
    checked = plugin.configure(options).to_dict()
    return Choice(plugin.name, **{name: checked[name] for name in options})
