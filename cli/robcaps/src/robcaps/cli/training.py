"""`robcaps train`: its work."""

import statistics
from pathlib import Path
from typing import Any

from robcaps.cli.choices import Setup, model_requests
from robcaps.cli.out_folder import run_reports
from robcaps.cli.result_tables import percent
from robcaps.cli.settings import Settings
from robcaps.cli.terminal import chatter_to_stderr, show, show_json, table
from robcaps_core import Model, RobcapsError, Split, distributed, evaluate, save_model, storage, train
from robcaps_core.evaluation.labels import budget_label
from robcaps_core.models.checkpoints import read_weights
from robcaps_core.options import parse_seed
from robcaps_core.progress import listener


def train_seeds(settings: Settings, options: dict[str, Any]) -> None:
    with chatter_to_stderr():
        summary = _summary_of_training(settings, options)
    (show_json if options["as_json"] else _show)(summary)


def _summary_of_training(settings: Settings, options: dict[str, Any]) -> dict[str, Any]:
    (wanted,) = model_requests([options["model"]], [], options["routing"], settings)
    assert wanted.model is not None
    first = parse_seed(settings["train"].pop("seed", options["seed"]))
    seeds = range(first, first + options["seeds"])
    setup = Setup(settings, options)
    out = None if distributed.rank() else options["out"]
    paths = {seed: _checkpoint_path(out, seed if len(seeds) > 1 else None) for seed in seeds}
    runs = []
    for seed, path in paths.items():
        model = train(wanted.model, setup.dataset, routing=wanted.routing, seed=seed, **setup.keywords)
        assert model.card is not None
        assert model.card.training is not None
        if path is not None:
            _write(model, setup.test, path)
        kept, defences = model.card.training["kept"] or {}, model.card.defences
        tested = evaluate(model, setup.test, samples="all", device=setup.device)
        runs.append(
            {
                "seed": seed,
                "validation_accuracy": kept.get("validation_accuracy"),
                "robust_validation_accuracy": kept.get("robust_validation_accuracy"),
                "flags": model.card.training["flags"],
                "test_accuracy": tested.clean_accuracy,
                "false_alarm_rate": tested.finding("false-alarm-rate").value if model.rejects else None,
                "seconds": model.card.training["seconds"],
                "checkpoint": None if path is None else str(path),
            }
        )
    accuracies = [run["test_accuracy"] for run in runs]
    return {
        "model": wanted.model.name,
        "dataset": options["dataset"],
        "notes": list(setup.test.notes),
        "recipe": setup.recipe.name,
        "defence": [defence.to_dict() for defence in defences],
        "test_accuracy": statistics.mean(accuracies),
        "deviation": statistics.stdev(accuracies) if len(runs) > 1 else None,
        "runs": runs,
    }


def _checkpoint_path(out: str | None, seed: int | None) -> Path | None:
    if out is None:
        return None
    path = Path(out).expanduser()
    if path.is_dir() or out.endswith("/"):
        raise RobcapsError(f"--out names a file, such as {path / 'model.safetensors'}, and {out} is a folder.")
    path = path if seed is None else path.with_stem(f"{path.stem}-seed{seed}")
    if path.exists() and not _is_checkpoint(path):
        raise RobcapsError(f"{path} exists and is not a robcaps checkpoint, so it is left alone. Choose another name.")
    storage.writable_folder(path.parent)
    return path


def _is_checkpoint(path: Path) -> bool:
    try:
        return read_weights(path)[1] is not None
    except RobcapsError:
        return False


def _write(model: Model, test: Split, path: Path) -> None:
    save_model(model, path)
    written = [path, *run_reports(lambda report: report.of_training(model, test, path))]
    listener().note(f"Wrote {', '.join(map(str, written))}")


def _spelled_out(defence: dict[str, Any]) -> str:
    def text(value: object) -> str:
        if isinstance(value, list):
            return ",".join(map(text, value))
        return budget_label(value) if isinstance(value, float) else str(value)

    options = ", ".join(f"{name}={text(value)}" for name, value in defence["options"].items() if value)
    return f"{defence['name']} ({options})" if options else str(defence["name"])


def _show(summary: dict[str, Any]) -> None:
    show(f"{summary['model']} on {summary['dataset']}, by the {summary['recipe']} recipe", style="bold")
    for defence in summary["defence"]:
        show(f"Defence: {_spelled_out(defence)}")
    attacked = summary["runs"][0]["robust_validation_accuracy"] is not None
    columns = {"Validation": "validation_accuracy"}
    columns |= {"Robust validation": "robust_validation_accuracy"} if attacked else {}
    columns |= {"Test": "test_accuracy"}
    columns |= {"False alarms": "false_alarm_rate"} if summary["runs"][0]["false_alarm_rate"] is not None else {}
    rows = [
        [str(run["seed"]), *(percent(run[key]) for key in columns.values()), f"{run['seconds']:.0f} s"]
        for run in summary["runs"]
    ]
    show(table(["Seed", *columns, "Training time"], rows, numbers_from=0))
    if attacked:
        show(
            "Robust validation is a short attack that chose the weights. For a figure, run --attack auto.", style="dim"
        )
    for run in summary["runs"]:
        for flag in run["flags"]:
            show(f"Flag {flag}" + (f" (seed {run['seed']})" if len(rows) > 1 else ""), style="yellow")
    if summary["deviation"] is not None:
        spread = f"{percent(summary['test_accuracy'])} ± {percent(summary['deviation'])}"
        show(f"Test accuracy {spread} over {len(rows)} seeds")
    for note in summary["notes"]:
        show(f"Data: {note}", style="dim")
