"""`export`."""

import math
import time
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from robcaps_core import fingerprints
from robcaps_core.datasets import DataLike, as_split
from robcaps_core.devices import DeviceLike
from robcaps_core.errors import RobcapsError
from robcaps_core.evaluation import api
from robcaps_core.evaluation.flags import attack_flags, model_flags
from robcaps_core.evaluation.job import Job
from robcaps_core.evaluation.plan import check_attack_is_named, checked_request, read_attack
from robcaps_core.evaluation.provenance import describe_attack, describe_data, describe_defences, describe_model
from robcaps_core.evaluation.victim import under_attack
from robcaps_core.exporting import rounding
from robcaps_core.exporting.plan import Export, ExportPlan
from robcaps_core.exporting.verdicts import RoundedExamples
from robcaps_core.options import Choice, parse_seed
from robcaps_core.progress import listener
from robcaps_core.storage import PathLike


def export(
    data: DataLike,
    out: PathLike,
    model: nn.Module | None = None,
    attack: str | Choice | None = None,
    *,
    eps: float | str | None = None,
    samples: int | str | None = None,
    targets: Tensor | None = None,
    seed: int = 0,
    device: DeviceLike = None,
    batch_size: int | None = None,
    data_dir: PathLike | None = None,
    **options: Any,
) -> Export:
    """Save a test set or, given a model and an attack, its adversarial examples, as a new `.npz` file or PNG folder.

    Examples are judged after rounding to 8 bits. The keywords are those of `evaluate`, with one budget, but
    `early_stop` is off unless it is asked for.
    """
    started = time.perf_counter()
    check_attack_is_named(attack, options, eps, targets)
    if (model is None) != (attack is None):
        raise RobcapsError("Adversarial examples need both a model and an attack. A data set alone needs neither.")
    split = as_split(data, "test", data_dir)
    if model is None or attack is None:
        return _export_set(ExportPlan(split, out, None, None, samples, parse_seed(seed)))
    split, seed, batch_size = checked_request(model, split, seed, batch_size)
    name, attacker, targets = read_attack(api.at_full_strength(attack), options, targets, split, model)
    plan = ExportPlan(split, out, attacker, eps, samples, seed)
    budgets = [plan.budget] if plan.budget < math.inf else []

    with under_attack(model, split, device, batch_size, seed) as victim:
        job = Job(victim, split, plan.indices, seed)
        precision = job.prepare(attacker, targets)
        examples = RoundedExamples(job, attacker, plan.budget)

        def describe() -> dict[str, Any]:
            return {
                "dataset": describe_data(split, job.indices, victim.model),
                "model": describe_model(victim.model),
                "defence": describe_defences(victim.model),
                "attack": describe_attack(name, attacker, budgets) | {"threat_label": attacker.threat.label},
                "eps": budgets[0] if budgets else None,
                "summary": examples.summary(),
                "flags": model_flags(job) + attack_flags(job, attacker, budgets),
                "provenance": api.describe_run(job, attacker, precision, started),
                "records": examples.records(),
            }

        return plan.write(examples.batches(f"Attacking with {name}"), describe)


def _export_set(plan: ExportPlan) -> Export:
    split = plan.split

    def batches() -> Iterator[Tensor]:
        with listener().task("Writing images", len(plan.indices)) as advance:
            for images in plan.clean_batches():
                yield rounding.nearest_levels(images)
                advance(len(images))

    dataset = describe_data(split, plan.indices)
    provenance = {"seed": plan.seed, "resolution": list(split.shape), "versions": fingerprints.versions()}
    return plan.write(batches(), lambda: {"dataset": dataset, "provenance": provenance})
