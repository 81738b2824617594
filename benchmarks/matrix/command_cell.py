"""`robcaps run` as a whole process, against a peer's whole script."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks import peers
from benchmarks.matrix import zoo
from benchmarks.matrix.attack_cells import AttackCell
from benchmarks.matrix.attacking import Job, per_image
from benchmarks.matrix.cell import Session
from benchmarks.matrix.measuring import Figures, Judge, Work, isolated
from benchmarks.matrix.racing import OURS, Side, baseline
from benchmarks.matrix.records import ROBUST_ACCURACY, comparison, record

CHECKOUT = Path(__file__).parents[2]
# A process inherits its parent's high-water mark, so a small one starts the command and reports its peak.
_LAUNCHER = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.executable, [sys.executable, *sys.argv[1:]], os.environ), 0)
print(usage.ru_maxrss * 1024)
sys.exit(status != 0)
"""


@dataclass(frozen=True)
class CommandCell(AttackCell):
    """Imports and loading count on both sides, and memory is the whole process's, on the host."""

    def measure(self, session: Session) -> Figures:
        job = self.job(session.settings)
        with tempfile.TemporaryDirectory() as scratch:
            isolated(partial(_save_inputs, job, inputs := Path(scratch, "inputs.pt")))
            sides = [Side(OURS, partial(_ours, job), 3)] + [
                Side(
                    f"{toolkit}, batch {size}",
                    partial(_theirs, job, inputs, toolkit, size),
                    self.peer_rounds or 3,
                    True,
                )
                for toolkit, size in self.entrants(job)
            ]
            session.race(sides, judge_all=True)
        title = f"{self.title}, {job.images:,} image{'s' * (job.images > 1)}"
        return record(sides, [comparison(title, sides[0], baseline(sides), 1.0, ROBUST_ACCURACY)], **job.describe())


def _save_inputs(job: Job, path: Path) -> None:
    model = zoo.textbook(job.subject, job.settings.device)
    model.decoder = None  # robcaps' own, which the script would have to import
    torch.save((model, *job.draw(), job.budget(job.budgets[0])), path)


def _ours(job: Job) -> Work:
    options = {
        "weights": zoo.weights(job.subject).resolve(),
        "dataset": zoo.SUBJECTS[job.subject].data,
        "attack": "pgd",
        "eps": job.budgets[0],
        "steps": job.steps,
        "set": f"relative_step={job.relative_step}",
        "samples": job.images,
        "device": job.settings.device,
    }

    def read(results: list[Figures]) -> Figures:
        strength = [point["robust_accuracy"] for point in results[0]["points"]]
        return {"strength": strength, **per_image(peers.passes_of(results[0]["provenance"]), job.images)}

    return partial(_run, ["robcaps", "run", "--json", *(f"--{key}={value}" for key, value in options.items())], read)


def _theirs(job: Job, inputs: Path, toolkit: str, size: int) -> Work:
    def read(found: Figures) -> Figures:
        return {"strength": [found["survivors"] / job.images], **per_image(found["passes"], job.images)}

    return partial(_run, ["benchmarks.matrix.peer_script", str(inputs), toolkit, str(size), job.settings.device], read)


def _run(arguments: list[str], read: Callable[[Any], Figures]) -> Judge:
    command = [sys.executable, "-S", "-c", _LAUNCHER, "-m", *arguments]
    ended = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, check=False)
    if ended.returncode:
        raise RuntimeError(f"{arguments[0]} failed: {ended.stderr.strip().rpartition(chr(10))[2]}\n{ended.stderr}")
    printed, _, peak = ended.stdout.strip().rpartition("\n")
    return lambda: read(json.loads(printed)) | {"peak_bytes": int(peak)}
