"""What each process does under torchrun. It saves what it saw, for `test_torchrun.py` to judge."""

import os
import sys
from pathlib import Path
from unittest import mock

import torch
from torch import nn

import robcaps
from robcaps_core import distributed
from robcaps_core.evaluation import job
from robcaps_core.evaluation.trial import Trial
from robcaps_core.plugins.registry import Registry
from robcaps_core.storage import cache_dir
from robcaps_core.training import loop
from tests.cli.commands import robcaps_
from tests.toys import Apply, digits, linear_problem

RANK, FOLDER = int(os.environ["RANK"]), Path(sys.argv[1])
CPU = {"device": "cpu"}
SWEEP = {"eps": [0.03, 0.1, 0.2], "steps": 4, "precision": "float32", **CPU}
FEW = tuple(tensor[::40] for tensor in digits("train"))
seen = {}


def both_ways(name, work):
    """Shared by both processes, and then by one of them alone. They take turns at that."""
    with distributed.together():
        seen[name] = work()
        if sum(map(ord, name)) % 2 == RANK:
            with distributed.alone():
                seen[f"{name} alone"] = work()


def failure(work):
    try:
        with distributed.together():
            work()
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def breaking(owner, method, after, *, rank=1):
    """Patch a method to fail in one process, once it has run so many times."""
    real, calls = getattr(owner, method), iter(range(after))

    def broken(self):
        if rank == RANK and next(calls, None) is None:
            raise ValueError("broken here")
        real(self)

    return mock.patch.object(owner, method, broken)


def evaluations(lenet):
    for samples in (51, 1):
        both_ways(
            f"{samples} samples", lambda n=samples: robcaps.evaluate(lenet, "mnist-5k", "pgd", samples=n, **SWEEP)
        )
    torch.manual_seed(0)
    model, images, labels = linear_problem(7)
    both_ways("attack", lambda: robcaps.attack(model, images, labels, "pgd", eps=0.01, steps=3))
    blind = Apply(model, lambda inner, images: inner(images.detach()))
    both_ways("transfer", lambda: robcaps.transfer([model, blind], (images[:1], labels[:1]), "fgsm", eps=0.1))

    def own_data():
        return robcaps.evaluate(model, (images[: 3 + RANK], labels[: 3 + RANK]), "fgsm", eps=0.01).samples

    seen["own data"], seen["own data together"] = own_data(), failure(own_data)
    if RANK:
        seen["one rank only"] = own_data()

    def stored():
        return robcaps.evaluate(lenet, "mnist-5k", "pgd", samples=51, store=FOLDER / f"store-{RANK}", **SWEEP)

    with mock.patch.object(job.Job, "_trial_size", return_value=8):
        with breaking(Trial, "run", 2):
            seen["failed evaluation"] = failure(stored)
        with distributed.together(), mock.patch.object(Trial, "run", autospec=True, side_effect=Trial.run) as run:
            seen["resumed"] = stored()
            seen["trials after resuming"] = run.call_count
            seen["unbroken"] = robcaps.evaluate(lenet, "mnist-5k", "pgd", samples=51, **SWEEP)
            seen["trials unbroken"] = run.call_count - seen["trials after resuming"]


def trainings():
    torch.manual_seed(0)
    plain = nn.Sequential(nn.Flatten(), nn.Linear(784, 10))
    steps = {"epochs": 1, "batch_size": 19, "shift": 0.1, "mixed_precision": False, **CPU}
    both_ways("uneven", lambda: robcaps.train(plain, FEW, optimiser="sgd", **steps).state_dict())

    capsules = robcaps.Choice("shallowcaps", filters=4)
    small = (FEW[0][..., 4:-4, 4:-4], FEW[1])
    short = {"epochs": 1, "batch_size": 32, "validation": 0.3, "hard_phase": 0.5, "keep": "best", **CPU}
    defences = [
        [robcaps.Choice("trades", steps=1, validation_steps=2), "affine-augment", "weather-augment"],
        [
            robcaps.Choice("vote-at", steps=1, validation_steps=2),
            robcaps.Choice("reconstruction", refit_steps=2, false_alarms=0.2),
        ],
    ]
    with distributed.together():
        seen["defended"] = [robcaps.train(capsules, small, defence=stack, **short).state_dict() for stack in defences]

    def normed(**changes):
        model = robcaps.train("efficient-capsnet", FEW, optimiser="muon", **short, **changes)
        return model.state_dict(), model.card.training["history"]

    with distributed.together():
        seen["normed"] = normed()
    loop.SECONDS_BETWEEN_SAVES = loop.WORK_PER_SAVE = 0
    with breaking(loop.Trainer, "_train_step", 2):
        seen["failed training"] = failure(lambda: normed(retrain=True))
    with distributed.together():
        distributed.barrier()
        distributed.from_first(lambda: [file.unlink() for file in cache_dir().glob("models/efficient*.safetensors")])
        with breaking(loop.Trainer, "_train_step", 1, rank=RANK):  # only one step is left
            seen["normed, resumed"] = normed()


def commands():
    weights, out = FOLDER / "lenet.safetensors", FOLDER / f"out-{RANK}"
    attack = f"--weights {weights} --attack fgsm --eps 0.1 --samples 9 --device cpu --json"
    lines = {
        "run": f"run {attack} --out {out}",
        "transfer": f"transfer --weights {weights} {attack}",
        "export": f"export {attack} --out {out}/examples.npz",
        "train": f"train --model lenet --set epochs=0.1 --device cpu --json --out {out}/lenet.safetensors",
        "misspelt": f"run {attack} --attack pdg",
    }
    for name, line in lines.items():
        with mock.patch.object(Registry, "of_kind", without_pictures):
            ran = robcaps_(line)
        seen[f"command {name}"] = (ran.exit_code, ran.stdout, ran.stderr)


def without_pictures(registry, kind, real=Registry.of_kind):
    return [] if kind == "report" else real(registry, kind)


os.environ["ROBCAPS_CACHE_DIR"] = str(FOLDER / f"cache-{RANK}")  # as on two machines with no common disk
both_ways("lenet", lambda: robcaps.train("lenet", "mnist-5k", epochs=2, retrain=True, **CPU))
if not RANK:
    robcaps.save_model(seen["lenet"], FOLDER / "lenet.safetensors")
evaluations(seen["lenet"])
trainings()
commands()
torch.save(seen, FOLDER / f"seen-{RANK}.pt")
