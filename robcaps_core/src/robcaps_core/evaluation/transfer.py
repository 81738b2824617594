"""`transfer`: trying each model's adversarial examples on every other."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from robcaps_core.datasets import DataLike, as_split
from robcaps_core.devices import DeviceLike, seeded
from robcaps_core.errors import NoGradientError, RobcapsError
from robcaps_core.evaluation import api, request
from robcaps_core.evaluation.examples import find_examples
from robcaps_core.evaluation.flags import attack_flags
from robcaps_core.evaluation.job import Job
from robcaps_core.evaluation.labels import model_labels
from robcaps_core.evaluation.plan import Plan, read_attack
from robcaps_core.evaluation.provenance import describe_attack
from robcaps_core.evaluation.result import Result
from robcaps_core.evaluation.transfer_result import Source, Transfer
from robcaps_core.evaluation.victim import Victim
from robcaps_core.interfaces.attack import Attack
from robcaps_core.interfaces.dataset import Split
from robcaps_core.options import Choice, parse_seed
from robcaps_core.storage import PathLike

MOST_VERDICTS = 10_000_000


def transfer(
    models: Sequence[nn.Module] | Mapping[str, nn.Module],
    data: DataLike,
    attack: str | Choice,
    *,
    eps: request.Budgets = None,
    samples: int | str | None = None,
    targets: Tensor | None = None,
    seed: int = 0,
    device: DeviceLike = None,
    batch_size: int | None = None,
    data_dir: PathLike | None = None,
    **options: Any,
) -> Transfer:
    """Attack each model, and score every model on the examples. A mapping gives the models their names.

    The keywords are those of `evaluate`, but `early_stop` is off unless it is asked for.
    """
    if not isinstance(models, Sequence | Mapping) or isinstance(models, str):
        raise RobcapsError("Give the models as a list, or as a dictionary by name. See `load_model`.")
    modules = list(models.values() if isinstance(models, Mapping) else models)
    split = as_split(data, "test", data_dir)
    plans = [
        Plan(module, split, None, samples=samples, seed=seed, device=device, batch_size=batch_size)
        for module in modules
    ]
    seed = parse_seed(seed)
    chosen = api.at_full_strength(attack)
    name, attacker, targets = read_attack(chosen, options, targets, split)
    indices = request.choose_samples(split, samples, seed)
    budgets, unfit = check_transfer(modules, name, attacker, eps, split, len(indices))

    sources, goals, limits = {}, None, [budget for budget in budgets if budget < math.inf]
    flagged: dict[str, list[str]] = {}
    with ExitStack() as stack:
        jobs, clean = [], []
        for plan in plans:
            started = time.perf_counter()
            jobs.append(Job(stack.enter_context(plan.victim()), split, indices, seed))
            clean.append(api.result_of(plan, jobs[-1], started))
        victims = [job.victim for job in jobs]
        names = _distinct([str(key) for key in models] if isinstance(models, Mapping) else _default_names(clean))
        if len(counts := {victim.classes for victim in victims}) > 1:
            raise RobcapsError(f"The models must score the same classes, and they have {sorted(counts)} of them.")
        for position in sorted(set(range(len(modules))) - set(unfit)):
            # An attack settles its options for one model, so each source gets its own.
            _, attacker, _ = read_attack(chosen, options, targets, split)
            started, job = time.perf_counter(), jobs[position]
            try:
                with seeded(seed, job.victim.device):
                    precision = job.prepare(attacker, targets)
                prediction = _predictions(job, attacker, budgets, victims, clean, f"Attacking {names[position]}")
            except NoGradientError as error:
                unfit[position] = str(error)
                continue
            described = describe_attack(name, attacker, limits), api.describe_run(job, attacker, precision, started)
            sources[names[position]], goals = Source(*described, prediction), job.targets
            for flag in attack_flags(job, attacker, limits):
                flagged.setdefault(flag, []).append(names[position])
    _check_some_source(unfit, len(modules))

    threat, settings = attacker.threat, attacker.options
    matrix = Transfer(
        clean=dict(zip(names, clean, strict=True)),
        sources=sources,
        skipped={names[position]: reason for position, reason in sorted(unfit.items())},
        attack={"name": name, "threat": threat.name, "threat_label": threat.label, "targeted": settings.targeted},
        budgets=budgets,
        target_classes=numpy.full(len(indices), -1) if goals is None else goals.numpy(),
        flags=[f"{flag} (from {', '.join(raisers)})" for flag, raisers in flagged.items()] + _weak_examples(attacker),
    )
    return replace(matrix, flags=matrix.flags + _transfer_wins(matrix))


def check_transfer(
    models: Sequence[nn.Module], name: str, attack: Attack[Any], eps: request.Budgets, split: Split, samples: int
) -> tuple[list[float], dict[int, str]]:
    """Refuse what untrained models already rule out. Returns the budgets, and why some models are no sources."""
    if len(models) < 2:
        raise RobcapsError(f"Examples transfer between two models or more, not {len(models)}.")
    budgets = [math.inf] if eps is None and attack.minimises else request.read_budgets(eps, attack, split)
    if (verdicts := len(models) ** 2 * len(budgets) * samples) > MOST_VERDICTS:
        raise RobcapsError(
            f"This matrix would hold {verdicts:,} verdicts, and the limit is {MOST_VERDICTS:,}. "
            "Use fewer models, budgets or samples."
        )
    unfit = {}
    for position, model in enumerate(models):
        try:
            request.check_attack_fits(name, attack, model)
        except RobcapsError as error:
            unfit[position] = str(error)
    _check_some_source(unfit, len(models))
    return budgets, unfit


def _check_some_source(unfit: dict[int, str], models: int) -> None:
    if len(unfit) == models:
        raise RobcapsError(f"None of the models can be a source. {unfit[0]}")


def _predictions(
    job: Job, attack: Attack[Any], budgets: list[float], victims: list[Victim], clean: list[Result], title: str
) -> NDArray[numpy.int64]:
    """Every victim's verdict on the job's examples, which are dropped a group at a time."""
    predictions = numpy.tile(numpy.stack([result.records.prediction for result in clean]), (len(budgets), 1, 1))
    # A minimiser runs once. Below an example's cost, the clean image stands in for it.
    runs = [range(len(budgets))] if attack.minimises else [range(level, level + 1) for level in range(len(budgets))]
    for levels in runs:
        budget = budgets[levels[-1]]
        where = "" if attack.minimises else f" at {attack.threat.label} {budget:.4g}"
        with seeded(job.seed, job.victim.device):
            for group, found in find_examples(job, attack, budget, title + where):
                verdicts = torch.stack(
                    [
                        found.prediction
                        if victim is job.victim
                        else victim.predict(found.adversarial.to(victim.device), job.indices[group]).cpu()
                        for victim in victims
                    ]
                )
                for level in levels:
                    used = attack.threat.allows(found.distance, budgets[level]) | (not attack.minimises)
                    predictions[level][:, group[used].numpy()] = verdicts[:, used].numpy()
    return predictions


def _default_names(clean: list[Result]) -> list[str]:
    short = [Path(result.model["name"]).name for result in clean]
    return [name if short.count(name) == 1 else label for name, label in zip(short, model_labels(clean), strict=True)]


def _distinct(names: list[str]) -> list[str]:
    are_distinct = len(set(names)) == len(names)
    return names if are_distinct else [f"{number}. {name}" for number, name in enumerate(names, start=1)]


def _weak_examples(attack: Attack[Any]) -> list[str]:
    if not (attack.minimises or attack.options.early_stop):
        return []
    step = "Try an attack that spends a budget, such as `pgd`." if attack.minimises else "Turn off early_stop."
    return [f"boundary-examples: these examples barely fool their source, so transfer is understated. {step}"]


def _transfer_wins(matrix: Transfer) -> list[str]:
    """An attack that has the model itself should do better than one that has another."""
    wins = {
        target: source
        for budget in matrix.budgets
        for target in matrix.sources
        for source in matrix.sources
        if matrix.cell(source, target, budget).success_rate.low > matrix.cell(target, target, budget).success_rate.high
    }
    return [
        f"transfer-wins: {target} falls more often to the examples of {source} than to its own, so the attack is "
        "failing on it and its gradients may be masked. Evaluate it with `auto`."
        for target, source in wins.items()
    ]
