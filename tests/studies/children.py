"""What the processes of the interruption tests run."""

import os
import signal
import threading
from contextlib import contextmanager
from pathlib import Path

import robcaps
from robcaps_core.progress import reporting_to
from robcaps_core.training import loop
from tests.studies.tiny import Diary

STUDY = {
    "models": ["lenet"],
    "defences": ["none", {"name": "fast-at", "validation_steps": 2}],
    "attacks": [{"name": "pgd", "steps": 5}, {"name": "square", "queries": 20}],
    "eps": [0.02, 0.1],
    "seeds": 3,
    "samples": 32,
    "train": {"epochs": 0.2, "batch_size": 32, "validation": 0.005, "validations": 2},
    "table": [
        {
            "title": "Accuracy",
            "where": {"eps": 0.1},
            "rows": [{"defence": "none"}, {"defence": "fast-at"}],
            "columns": [{"attack": "pgd"}, {"attack": "square"}],
        }
    ],
}


class Assassin(Diary):
    """Kills its own process, `delay` seconds after that many steps of training, or of attacks."""

    def __init__(self, phase, steps, delay):
        super().__init__()
        self._phase, self._steps, self._delay = phase, steps, delay

    @contextmanager
    def task(self, title, total):
        yield self._step if title.startswith(self._phase) else lambda amount: None

    def _step(self, amount):
        self._steps -= 1
        if self._steps == 0:
            threading.Timer(self._delay, os.kill, (os.getpid(), signal.SIGKILL)).start()


def run_study(out, cache, *, killed=None, gate=None):
    os.environ["ROBCAPS_CACHE_DIR"] = str(cache)
    if killed:
        loop.SECONDS_BETWEEN_SAVES = loop.WORK_PER_SAVE = 0  # so that kills land in saves, and training resumes
    if gate:
        gate.wait(120)
    with reporting_to(diary := Assassin(*killed) if killed else Diary()):
        robcaps.run_study(STUDY, out, report=False)
    Path(out).with_name(f"{os.getpid()}.notes").write_text("\n".join(diary.notes), "utf-8")
