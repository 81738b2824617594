"""A LeNet study that takes a second, and ways to watch it."""

from contextlib import contextmanager

import robcaps
from robcaps_core.progress import Listener, reporting_to

TINY = {
    "models": ["lenet"],
    "attacks": [{"name": "pgd", "steps": 3}],
    "eps": [0.05, 0.1],
    "samples": 24,
    "train": {"epochs": 0.25, "validation": 0},
}
TINY_TOML = """
models = ["lenet"]
eps = [0.05, 0.1]
samples = 24
train = { epochs = 0.25, validation = 0 }
"""


class Diary(Listener):
    def __init__(self):
        self.notes = []

    def note(self, text):
        self.notes.append(text)

    @property
    def trained(self):
        return sum(note.startswith("Training ") for note in self.notes)

    @property
    def measured(self):
        return [note.rpartition(" (")[0] for note in self.notes if note.endswith("to go).")]


@contextmanager
def watching():
    with reporting_to(diary := Diary()):
        yield diary


def run(out, base=TINY, only=(), **changes):
    """The study's cells, and a diary of the work that it took."""
    with watching() as diary:
        return robcaps.run_study(base | changes, out, only=only, report=False), diary


def verdicts(compendium):
    """Everything that a table could be made from."""
    return [
        (cell.block, cell.labels, cell.seed, cell.outcome.model["weights_sha256"], cell.outcome.records.to_dict())
        for cell in compendium.cells
    ]
