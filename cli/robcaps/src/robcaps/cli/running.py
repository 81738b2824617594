"""`robcaps run`: its work."""

import itertools
import shlex
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from robcaps.cli.choices import ModelRequest, Setup, model_requests
from robcaps.cli.result_tables import show_results
from robcaps.cli.settings import Settings
from robcaps.cli.terminal import show_json
from robcaps_core import Choice, Model, Result, evaluate, load_model, save_results, storage, worst_case
from robcaps_core.evaluation import request
from robcaps_core.evaluation.result import worst_case_key
from robcaps_core.options import parse_seed
from robcaps_core.plugins.registry import registry
from robcaps_core.progress import listener


def run_attacks(attacks: Sequence[Choice], settings: Settings, options: dict[str, Any]) -> None:
    requests = model_requests(options["models"], options["weights"], options["routing"], settings)
    training_seed = parse_seed(settings["train"].pop("seed", 0))
    setup = Setup(settings, options)
    eps = ",".join(options["eps"]) if options["eps"] else None

    def load(wanted: ModelRequest) -> Model:
        chosen: dict[str, Any] = {"weights": wanted.weights, "routing": wanted.routing, "seed": training_seed}
        return load_model(wanted.model, setup.dataset, **chosen, **setup.keywords)

    # Everything that can be refused is refused here, before any model is trained.
    request.choose_samples(setup.test, options["samples"], options["seed"])
    attackers = [request.make_attack(attack, {}) for attack in attacks]
    for _, attacker in attackers:
        request.read_budgets(eps, attacker.threat, setup.test)
    models = [load(wanted) if wanted.weights else setup.rehearse(wanted) for wanted in requests]
    for model in models:
        if model.card:
            model.card.check_can_be_scored_on(setup.test)
        for name, attacker in attackers:
            request.check_attack_fits(name, attacker, model)
    folder = storage.writable_folder(options["out"]) if options["out"] else None

    keywords = {name: options[name] for name in ("samples", "seed", "batch_size")}
    results: list[Result] = []
    try:
        for wanted, model in zip(requests, models, strict=True):
            trained = model if wanted.weights else load(wanted)
            _mention_full_training(trained, options)
            first = len(results)
            for attack in attacks or (None,):
                results.append(evaluate(trained, setup.test, attack, eps=eps, device=setup.device, **keywords))
            results += _worst_cases(results[first:])
    finally:
        # What was finished is given even when a later model fails or is interrupted.
        if results:
            _deliver(results, folder, as_json=options["as_json"])


def _worst_cases(results: Sequence[Result]) -> list[Result]:
    groups = defaultdict(list)
    for result in results:
        groups[worst_case_key(result)].append(result)
    return [worst_case(group) for group in groups.values() if len(group) > 1]


def _mention_full_training(model: Model, options: dict[str, Any]) -> None:
    card = model.card
    if card and card.training and card.training["recipe"] == "quick" and not options["weights"]:
        command = ["robcaps", "train", "--model", card.name, "--dataset", card.training["dataset"]]
        command += ["--routing", card.routing.name] if options["routing"] and card.routing else []
        command += ["--recipe", "fast", "--out", "model.safetensors"]
        listener().note(f"The quick recipe is for a first look. For a full model: {shlex.join(command)}")


def _deliver(results: Sequence[Result], folder: Path | None, *, as_json: bool) -> None:
    if as_json:
        show_json([result.to_dict() for result in results])
    else:
        show_results(results)
    if folder is None:
        return
    path = folder / "results.json"
    if path.exists():
        names = (folder / f"results-earlier-{number}.json" for number in itertools.count(1))
        earlier = path.rename(next(name for name in names if not name.exists()))
        listener().note(f"Kept the earlier results as {earlier}")
    save_results(results, path)
    written = [path]
    for report in registry().of_kind("report"):
        written += registry().create("report", report.name).of_results(results, folder)
    listener().note(f"Wrote {', '.join(file.name for file in written)} to {folder}")
