"""`evaluate` and `attack`, and the parts of them that `transfer` and `export` share."""

import math
import time
import warnings
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from robcaps_core import distributed, fingerprints
from robcaps_core.datasets import DataLike, as_split
from robcaps_core.devices import DeviceLike, device_name
from robcaps_core.evaluation import request
from robcaps_core.evaluation.detection import sweep_for
from robcaps_core.evaluation.example_file import Example
from robcaps_core.evaluation.examples import Found, find_examples
from robcaps_core.evaluation.flags import FEWEST_FOR_CHANCE, attack_flags, model_flags, sweep_flags
from robcaps_core.evaluation.identity import key_of
from robcaps_core.evaluation.job import Job
from robcaps_core.evaluation.ledger import open_ledger
from robcaps_core.evaluation.outcome import Outcome
from robcaps_core.evaluation.plan import Plan, checked_request, read_attack
from robcaps_core.evaluation.provenance import describe_attack, describe_data, describe_defences, describe_model
from robcaps_core.evaluation.result import Point, Result
from robcaps_core.evaluation.victim import under_attack
from robcaps_core.interfaces.attack import Attack
from robcaps_core.options import Choice
from robcaps_core.progress import listener
from robcaps_core.storage import PathLike


def evaluate(
    model: nn.Module,
    data: DataLike,
    attack: str | Choice | None = None,
    *,
    eps: request.Budgets = None,
    samples: int | str | None = None,
    targets: Tensor | None = None,
    seed: int = 0,
    device: DeviceLike = None,
    batch_size: int | None = None,
    data_dir: PathLike | None = None,
    store: PathLike | None = None,
    **options: Any,
) -> Result:
    """Measure a model's clean accuracy and, given an attack, its robust accuracy at each budget.

    `data` is a name or path, whose test split is used, a `Split`, or `(images, labels)`.
    The folder `store` keeps finished work: the same call then resumes, or returns the stored result.
    Other keywords, such as `steps` or `norm`, are options of the attack.
    """
    started = time.perf_counter()
    options |= {"eps": eps, "samples": samples, "targets": targets, "seed": seed, "batch_size": batch_size}
    plan = Plan(model, data, attack, device=device, data_dir=data_dir, **options)
    with plan.victim() as victim, open_ledger(store, lambda: key_of(plan, victim)) as ledger:
        if stored := ledger.result():
            listener().note(f"Using the stored result{f' of {plan.name}' if plan.attack else ''}.")
            return replace(
                Result.from_dict(stored["result"]), examples=[Example(**kept) for kept in stored["examples"]]
            )
        result = result_of(plan, Job(victim, plan.split, plan.indices, plan.seed, ledger), started)
        result.provenance["seconds"] += ledger.earlier_seconds
        ledger.finish(lambda: {"result": result.to_dict(), "examples": [vars(item) for item in result.examples]})
    return result


def result_of(plan: Plan, job: Job, started: float) -> Result:
    attacker, budgets, model = plan.attack, plan.budgets, job.victim.model
    flags = model_flags(job)  # first, since they may refuse the labels
    precision = job.prepare(attacker, plan.targets) if attacker else "float32"
    sweep = sweep_for(job, budgets, minimises=bool(attacker and attacker.minimises))
    if attacker:
        sweep.run(attacker)
    records = sweep.records()
    findings = attacker.findings(Outcome(job, records)) if attacker else []
    return Result(
        model=describe_model(model),
        defence=describe_defences(model),
        dataset=describe_data(job.split, job.indices, model),
        attack=describe_attack(plan.name, attacker, budgets) if attacker else {},
        points=[Point.measure(records, budget) for budget in budgets],
        flags=flags + (attack_flags(job, attacker, budgets) + sweep_flags(sweep) if attacker else []),
        provenance=describe_run(job, attacker, precision, started) | {"pairs": sweep.summary()},
        records=records,
        findings=sweep.findings(findings),
        examples=[
            Example(position, job.split.batch(job.indices[position : position + 1])[0][0].cpu(), adversarial)
            for position, adversarial in sorted(sweep.examples.items())
        ],
    )


def attack(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    attack: str | Choice,
    *,
    eps: float | str | None = None,
    targets: Tensor | None = None,
    seed: int = 0,
    device: DeviceLike = None,
    batch_size: int | None = None,
    **options: Any,
) -> Found:
    """Make an adversarial example of each image, at one budget. Other keywords are options of the attack.

    An image that the model already gets wrong comes back unchanged, unless `early_stop=False`.
    A minimum-norm attack needs no budget. Given one, it returns the clean image where its example costs more.
    """
    split, seed, batch_size = checked_request(model, as_split((images, labels), "test"), seed, batch_size)
    name, attacker, targets = read_attack(attack, options, targets, split, model)
    budget = request.read_budget(eps, attacker, split)

    with under_attack(model, split, device, batch_size, seed) as victim:
        job = Job(victim, split, torch.arange(len(split)), seed)
        job.prepare(attacker, targets)
        groups = [vars(found).values() for _, found in find_examples(job, attacker, budget, f"Attacking with {name}")]
        # A few images, as in a loop over batches, say nothing about the model's accuracy.
        flags = model_flags(job) if len(job) >= FEWEST_FOR_CHANCE else []
        for flag in flags + attack_flags(job, attacker, [budget] if budget < math.inf else []):
            warnings.warn(flag, stacklevel=2)
    return Found(*(torch.cat(column).to(split.images.device) for column in zip(*groups, strict=True)))


def at_full_strength(chosen: str | Choice) -> Choice:
    """Examples that are used elsewhere must not stop on the boundary, unless the caller says so."""
    choice = Choice.of(chosen)
    return Choice(choice.name, **{"early_stop": False, **choice.options})


def describe_run(job: Job, attacker: Attack[Any] | None, precision: str, started: float) -> dict[str, Any]:
    return {
        "seed": job.seed,
        "resolution": list(job.split.shape),
        "device": device_name(job.victim.device),
        **({"processes": distributed.world_size()} if distributed.world_size() > 1 else {}),
        "batch_size": job.victim.batch_size,
        "search_precision": precision,
        "passes": dict(job.victim.passes),
        "attack_source_sha256": fingerprints.source_hash([type(attacker)]) if attacker else None,
        "versions": fingerprints.versions(),
        "seconds": time.perf_counter() - started,
    }
