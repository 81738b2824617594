"""Cells for results that no study has labelled: which repeat one another over seeds, and what tells the rest apart."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robcaps.cli.result_tables import attack_title
from robcaps_core import Result, Transfer
from robcaps_core.evaluation.compendium import Cell
from robcaps_core.evaluation.labels import budget_label, threat_label
from robcaps_core.plugins.registry import registry
from robcaps_core.progress import listener

# What an attack settles for each model or budget. These differ without the user having asked for another attack.
_RESOLVED = ("objective", "lengths", "stand_in", "step_sizes", "shapes", "needs", "precision")
_MOST_DETAILS = 2


@dataclass
class _Name:
    """A label, and the facts on which two of that label may differ."""

    title: str
    facts: dict[str, str]

    def key(self) -> str:
        return json.dumps([self.title, self.facts], sort_keys=True)


class _Loose:
    def __init__(self, outcome: Result | Transfer) -> None:
        self.outcome = outcome
        if isinstance(outcome, Transfer):
            self.result, attack = next(iter(outcome.clean.values())), next(iter(outcome.sources.values())).attack
            budgets, models = outcome.budgets, list(outcome.clean.values())
        else:
            self.result, attack = outcome, outcome.attack
            budgets, models = [point.eps for point in outcome.points], [outcome]
        self.budgets = " ".join(budget_label(eps) for eps in budgets if eps < math.inf)
        self.weights = " ".join(model.model["weights_sha256"][:6] for model in models)
        self.training = self.result.model.get("training") or {}
        self.seed = int(self.training.get("seed", self.result.provenance["seed"]))
        self.resolved = _facts({key: value for key, value in attack.items() if key in _RESOLVED})
        data = self.result.dataset
        self.names = {
            "model": _model_name(outcome) if isinstance(outcome, Result) else _Name("", _lineup(models)),
            "test": _Name(
                data["name"], _facts(data["options"] | {"split": data["split"], "samples": self.result.samples})
            ),
            "attack": _Name(attack_title(attack) if attack else "", _attack_facts(attack)),
        }

    def key(self) -> tuple[str, ...]:
        return tuple(name.key() for name in self.names.values())

    @property
    def block(self) -> str:
        if isinstance(self.outcome, Transfer):
            return "Transfer"
        return f"{threat_label(self.result)} attacks" if self.result.attack else "Clean accuracy"

    def cell(self, titles: Mapping[str, Mapping[str, str]]) -> Cell:
        labels = {kind: titles[kind][name.key()] for kind, name in self.names.items()}
        labels |= dict.fromkeys(("routing", "defence", "dataset"), "")
        if isinstance(self.outcome, Result):
            trained_on = self.training.get("dataset", "")
            labels |= {
                "routing": _unusual_routing(self.result),
                "defence": _defences(self.result),
                "dataset": labels["test"] if trained_on == self.result.dataset["name"] else trained_on,
            }
        return Cell(self.block, labels, self.seed, outcome=self.outcome)


def label(outcomes: Sequence[Result | Transfer]) -> list[Cell]:
    """A model's seed is that of its training, and failing that the evaluation's."""
    loose = list(map(_Loose, outcomes))
    _tell_apart(loose, "model", lambda item: {"weights": item.weights}, among_seeds=False)
    _tell_apart(loose, "attack", lambda item: item.resolved | {"eps": item.budgets})
    _tell_apart(loose, "test", lambda item: {"seed": str(item.result.provenance["seed"])}, among_seeds=False)
    _tell_apart(loose, "test", lambda item: {"images": item.result.dataset["samples_sha256"][:6]}, among_seeds=False)
    distinct = list({(item.key(), item.seed): item for item in loose}.values())
    if repeats := len(loose) - len(distinct):
        listener().note(f"Of results that repeat one another the last is reported, which leaves out {repeats}.")
    models, cells = _titles([item.names["model"] for item in distinct]), []
    for block in dict.fromkeys(item.block for item in distinct):
        members = [item for item in distinct if item.block == block]
        titles = {kind: _titles([item.names[kind] for item in members]) for kind in ("test", "attack")}
        cells += [item.cell({"model": models, **titles}) for item in members]
    return cells


def _tell_apart(
    loose: Sequence[_Loose], kind: str, more: Callable[[_Loose], dict[str, str]], *, among_seeds: bool = True
) -> None:
    """Add facts to a name, wherever results would otherwise pass for the same though they differ in those facts."""
    variants = defaultdict(set)
    for item in loose:
        variants[item.key(), among_seeds or item.seed, item.names[kind].key()].add(json.dumps(more(item)))
    ambiguous = {key[-1] for key, found in variants.items() if len(found) > 1}
    for item in loose:
        if item.names[kind].key() in ambiguous:
            item.names[kind].facts |= more(item)


def _titles(names: Sequence[_Name]) -> dict[str, str]:
    """By key: each title, with as few of its facts as tell it from its namesakes."""
    namesakes: dict[str, dict[str, _Name]] = defaultdict(dict)
    for name in names:
        namesakes[json.dumps([name.title, name.facts.get("kin")])][name.key()] = name
    titles = {}
    for group in namesakes.values():
        details: dict[str, tuple[str, ...]] = dict.fromkeys(group, ())
        for fact in dict.fromkeys(fact for name in group.values() for fact in name.facts):
            longer = {key: (*details[key], f"{fact}={name.facts.get(fact, 'default')}") for key, name in group.items()}
            details = longer if len(set(longer.values())) > len(set(details.values())) else details
        for number, (key, name) in enumerate(group.items(), start=1):
            shown = details[key] if len(details[key]) <= _MOST_DETAILS else (f"variant {number}",)
            titles[key] = f"{name.title} [{', '.join(shown)}]".strip() if shown else name.title
    return titles


def _model_name(result: Result) -> _Name:
    model, training = result.model, result.model.get("training") or {}
    facts = _facts({"recipe": training.get("recipe"), **model.get("options", {}), **training.get("settings", {})})
    for choice in filter(None, [model.get("routing"), *result.defence]):
        facts |= _facts({f"{choice['name']}.{key}": value for key, value in choice["options"].items()})
    # Other labels already tell apart models that are not kin.
    facts["kin"] = json.dumps([_unusual_routing(result), _defences(result), training.get("dataset")])
    facts |= {} if training else {"weights": model["weights_sha256"][:6]}
    return _Name("/".join(Path(model["name"]).parts[-2:]), facts)


def _lineup(models: Sequence[Result]) -> dict[str, str]:
    return {"kin": json.dumps([_model_name(model).key() for model in models])}


def _attack_facts(attack: Mapping[str, Any]) -> dict[str, str]:
    """Without defaults, so that a result from before an option existed matches one that left it alone."""
    name, ignored = attack.get("name", ""), (*_RESOLVED, "attacks", "minimises")
    usual = _facts(registry().resolve("attack", name).options) if registry().has("attack", name) else {}
    facts = {key: value for key, value in _facts(attack).items() if key not in ignored and value != usual.get(key)}
    for number, part in enumerate(attack.get("attacks", [])):
        facts |= {f"{number + 1}.{key}": value for key, value in _attack_facts(part).items()}
    return facts


def _unusual_routing(result: Result) -> str:
    name, routing = result.model["name"], (result.model.get("routing") or {}).get("name", "")
    return "" if registry().has("model", name) and registry().find("model", name).routing == routing else routing


def _defences(result: Result) -> str:
    return " + ".join(defence["name"] for defence in result.defence)


def _facts(values: Mapping[str, Any]) -> dict[str, str]:
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in values.items()}
