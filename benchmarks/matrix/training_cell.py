"""Training, against the textbook model in a plain float32 loop with Adam, and with torchattacks' PGD in that loop."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import nn

import robcaps
from benchmarks import peers
from benchmarks.matrix import data, tuning, zoo
from benchmarks.matrix.cell import Cell, Session
from benchmarks.matrix.measuring import Figures, Judge, Settings, Work
from benchmarks.matrix.racing import OURS, Side, baseline
from benchmarks.matrix.records import ACCURACY, comparison, record
from tests.textbook.models import textbook_twin

BATCH_SIZE = 128
EPS = 0.1


@dataclass(frozen=True)
class TrainingCell(Cell):
    """Both sides start from the same weights, at one constant rate, and neither augments or validates."""

    subject: str
    images: int
    epochs: int = 1
    attack_steps: int = 0
    from_scratch: bool = False  # else it goes on from the trained weights: a few steps would leave accuracy at chance
    scored: int = 200
    peer_rounds: int = 3

    @property
    def rate(self) -> float:
        return 3e-3 if self.from_scratch else 1e-4

    @property
    def step_size(self) -> float:
        return 2.5 * EPS / max(self.attack_steps, 2)

    def measure(self, session: Session) -> Figures:
        settings = session.settings
        count, epochs = settings.images(self.images, 4000), 1 if settings.trial else self.epochs
        tuning.have_trained(self.subject, settings)
        name = "plain loop with torchattacks" if self.attack_steps else "plain loop"
        sides = [
            Side(OURS, partial(self._ours, count, epochs, settings), 3),
            Side(name, partial(self._theirs, count, epochs, settings), self.peer_rounds, is_peer=True),
        ]
        session.race(sides)
        row = comparison(f"{self.title}, {count * epochs:,} images", sides[0], baseline(sides), 1.0, ACCURACY)
        return record(sides, [row], subject=self.subject, images=count, epochs=epochs, steps=self.attack_steps)

    def _start(self, settings: Settings) -> robcaps.Model:
        model = zoo.ours(self.subject, settings.device)
        if not self.from_scratch:
            return model
        card = model.card
        return robcaps.build_model(card.name, shape=card.shape, classes=card.classes, seed=0).to(settings.device)

    def _draw(self, count: int, settings: Settings, split: str) -> data.Labelled:
        return data.draw(zoo.SUBJECTS[self.subject].data, count, settings.device, split)

    def _accuracy(self, model: nn.Module, settings: Settings) -> Figures:
        images, labels = self._draw(settings.images(self.scored, 1000), settings, "test")
        return {"strength": [int(peers.correct(model.eval(), images, labels, 32).sum()) / len(images)]}

    def _ours(self, count: int, epochs: int, settings: Settings) -> Work:
        model, labelled = self._start(settings), self._draw(count, settings, "train")
        plain = {"optimiser": "adam", "schedule": "steps", "shift": 0, "weight_decay": 0, "validation": 0}
        recipe = robcaps.Choice("quick", epochs=epochs, batch_size=BATCH_SIZE, learning_rate=self.rate, **plain)
        attack = {"eps": EPS, "steps": self.attack_steps, "step_size": self.step_size, "warm_up": 0}
        defence = robcaps.Choice("pgd-at", **attack) if self.attack_steps else None

        def work() -> Judge:
            trained = robcaps.train(model, labelled, recipe=recipe, defence=defence, device=settings.device)
            return partial(self._accuracy, trained, settings)

        return work

    def _theirs(self, count: int, epochs: int, settings: Settings) -> Work:
        twin, (images, labels) = textbook_twin(self._start(settings)).train(), self._draw(count, settings, "train")

        def work() -> Judge:
            torch.manual_seed(0)
            attack = peers.torchattacks().PGD(twin, EPS, self.step_size, self.attack_steps)
            optimiser = torch.optim.Adam(twin.parameters(), self.rate)
            for batch in (batch for _ in range(epochs) for batch in torch.randperm(count).split(BATCH_SIZE)):
                inputs = images[batch]
                if self.attack_steps:
                    # Frozen, so that the baseline keeps nothing for weight gradients either.
                    twin.requires_grad_(False)
                    inputs = attack(inputs, labels[batch])
                    twin.requires_grad_(True)
                optimiser.zero_grad()
                twin.loss(inputs, labels[batch]).backward()
                optimiser.step()
            return partial(self._accuracy, twin, settings)

        return work
