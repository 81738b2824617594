"""The training loop. Each step depends only on the seed and its number, so a run resumes exactly."""

import functools
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy
import safetensors
import torch
from torch import Tensor

from robcaps_core import distributed
from robcaps_core.devices import derived_seed, reseed
from robcaps_core.errors import RobcapsError
from robcaps_core.interfaces.dataset import Split
from robcaps_core.interfaces.defence import Defence, StepLoss, TrainingStep
from robcaps_core.interfaces.model import Model
from robcaps_core.models.checkpoints import read_tensors, write_tensors
from robcaps_core.precision import MixedPrecision, bfloat16_is_faster
from robcaps_core.progress import listener
from robcaps_core.training.augment import augment
from robcaps_core.training.holdout import hold_out
from robcaps_core.training.optimisers import Optimisers, rate_factor
from robcaps_core.training.recipe import Recipe
from robcaps_core.training.replicas import average, step_runner
from robcaps_core.training.selection import CLEAN, ROBUST, Entry, kept_entry, training_flags

SECONDS_BETWEEN_SAVES = 5.0
WORK_PER_SAVE = 50  # a large model is saved less often, so that saving takes at most a fiftieth of the time
_HISTORY_POINTS = 40
_BYTES_KEPT_ON_GPU = 2**31


class Trainer:
    """Trains one model in place, on the device that it is on. Processes that work together divide each batch."""

    def __init__(
        self, model: Model, split: Split, recipe: Recipe, defences: Sequence[Defence], seed: int, state: Path | None
    ) -> None:
        self._model, self._recipe, self._seed, self._state_file = model, recipe, seed, state
        self._defences = sorted(defences, key=lambda defence: defence.attacks)
        self._device = next(model.parameters()).device
        fits = self._device.type == "cuda" and split.images.nbytes < _BYTES_KEPT_ON_GPU
        self._split = Split(split.images.to(self._device), split.labels.to(self._device)) if fits else split
        self._training, self._validation = hold_out(split, recipe.validation)
        if len(self._training) < 2:
            raise RobcapsError("Training needs at least two images.")
        self._batch_size = min(recipe.batch_size, len(self._training))
        self._rank, self._processes = distributed.rank(), distributed.world_size()
        if self._processes > 1 and self._batch_size < 2 * self._processes:
            raise RobcapsError(
                f"A batch of {self._batch_size} leaves some of {self._processes} processes fewer than two images. "
                "Raise train.batch_size, or start fewer processes."
            )
        self._epoch_steps = len(self._training) // self._batch_size
        self._easy_steps = math.ceil(recipe.epochs * self._epoch_steps)
        self._steps = self._easy_steps + math.ceil(recipe.hard_phase * self._easy_steps)
        self._own_layouts = [(weight, weight.data) for weight in model.parameters()]
        self._mixed = self._set_up_precision()
        self._optimisers = Optimisers(model, recipe)
        norms = [layer for layer in model.modules() if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm)]
        self._momenta = {norm: norm.momentum for norm in norms if norm.momentum}
        self._shared_norms = norms if self._processes > 1 else []
        self._order: tuple[int, Tensor] | None = None
        self._step = 0
        self._totals = torch.zeros(3, device=self._device)  # loss, accuracy and steps since the last record
        self._best: dict[str, Tensor] = {}
        self._started = time.monotonic()
        self.history: list[dict[str, float]] = []

    @property
    def seconds(self) -> float:
        """The time spent so far, before any interruption too."""
        return time.monotonic() - self._started

    @property
    def kept(self) -> Entry | None:
        """The validation of the weights that are kept."""
        return kept_entry(self.history, self._recipe.keep, len(self._validation))

    @property
    def flags(self) -> list[str]:
        if not len(self._validation) and any(defence.attacks for defence in self._defences):
            return ["unvalidated: no image was held out, so a collapse would go unseen. Raise train.validation."]
        return training_flags(self.history, self.kept, self._split.labels.cpu()[self._validation])

    def run(self, title: str) -> None:
        self._resume()
        self._run_step = step_runner(self._model)
        next_save = time.monotonic() + SECONDS_BETWEEN_SAVES
        with listener().task(title, self._steps) as advance:
            advance(self._step)
            while self._step < self._steps:
                self._train_step()
                self._record()
                advance(1)
                if (now := time.monotonic()) >= next_save:
                    self._save()
                    next_save = now + max(SECONDS_BETWEEN_SAVES, WORK_PER_SAVE * (time.monotonic() - now))
        self._restore_best()
        for norm, momentum in self._momenta.items():
            norm.momentum = momentum
        # Layout changes rounding, and a model must score the same now as when it is loaded later.
        for weight, own_layout in self._own_layouts:
            weight.data = own_layout.copy_(weight.data)

    def _set_up_precision(self) -> MixedPrecision | None:
        """Take channels-last and bfloat16 as far as this model runs with them: `view` on a map forbids the first."""
        mixed = self._recipe.mixed_precision and bfloat16_is_faster(self._device)
        images, _ = self._split.batch(self._training[:2], self._device)
        for channels_last, lowered in ((True, mixed), (False, mixed)):
            for layer in self._model.modules():
                if isinstance(layer, torch.nn.Conv2d | torch.nn.ConvTranspose2d):
                    layer.to(memory_format=torch.channels_last if channels_last else torch.contiguous_format)
            self._channels_last = channels_last
            self._mixed = MixedPrecision(self._device, channels_last=channels_last) if lowered else None
            try:
                with torch.no_grad(), self._precision():
                    self._model.eval()(images)
            except (RuntimeError, TypeError):
                continue
            return self._mixed
        return None

    def _new_precision(self) -> MixedPrecision:
        return MixedPrecision(self._device, channels_last=self._channels_last, lowers=self._mixed is not None)

    def _precision(self) -> AbstractContextManager[object]:
        return nullcontext() if self._mixed is None else self._mixed.forward_pass()

    def _train_step(self) -> None:
        hard = self._step >= self._easy_steps
        if self._step == self._easy_steps:
            self._restore_best()
            self._optimisers = Optimisers(self._model, self._recipe)
        reseed(derived_seed(self._seed, self._step), self._device)
        images, labels = self._split.batch(self._batch_indices(), self._device)
        # A plain average at first: after a short run, the initial variance of 1 would still swamp the real one.
        for norm, momentum in self._momenta.items():
            norm.momentum = max(momentum, 1 / (self._step + 1))

        def model_loss(step: TrainingStep) -> tuple[Tensor, Tensor]:
            with self._precision():
                return step.model.loss(step.images, step.labels, hard=hard)

        step_loss: StepLoss = model_loss
        for defence in reversed(self._defences):
            step_loss = functools.partial(defence.loss, inner=step_loss)
        self._model.train()
        images, labels = self._own_share(augment(images, self._recipe), labels)
        weight = len(labels) * self._processes / self._batch_size  # shares of a batch need not be equal
        loss, scores = self._run_step(lambda: step_loss(self._for_defences(images, labels)))
        (loss if weight == 1 else loss * weight).backward()
        first, last = (self._easy_steps, self._steps) if hard else (0, self._easy_steps)
        progress = (self._step - first + 0.5) / (last - first)
        self._optimisers.step(rate_factor(self._recipe, progress, (last - first) / self._epoch_steps))
        accuracy = (scores.argmax(1) == labels).float().mean()
        figures = torch.stack([loss.detach().float(), accuracy]) * weight
        statistics = [buffer for norm in self._shared_norms for buffer in norm.buffers() if buffer.is_floating_point()]
        average([figures, *statistics])
        self._totals += torch.cat([figures, torch.ones_like(figures[:1])])
        self._step += 1

    def _own_share(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Every process augments the whole batch alike. From here on, each makes draws of its own."""
        if self._rank:
            reseed(derived_seed(derived_seed(self._seed, self._step), self._rank), self._device)
        return images.tensor_split(self._processes)[self._rank], labels.tensor_split(self._processes)[self._rank]

    def _for_defences(self, images: Tensor, labels: Tensor) -> TrainingStep:
        return TrainingStep(self._model, images, labels, self._step / self._steps, self._new_precision)

    def _batch_indices(self) -> Tensor:
        epoch, position = divmod(self._step, self._epoch_steps)
        if self._order is None or self._order[0] != epoch:
            shuffle = numpy.random.default_rng([self._seed, epoch, 1]).permutation(len(self._training))
            self._order = (epoch, self._training[torch.from_numpy(shuffle)].to(self._split.labels.device))
        return self._order[1][position * self._batch_size :][: self._batch_size]

    def _validation_is_due(self) -> bool:
        if self._step in (self._easy_steps, self._steps):
            return True
        if self._recipe.validations * self._epoch_steps <= self._steps:
            return self._step % self._epoch_steps == 0
        return self._step * self._recipe.validations % self._steps < self._recipe.validations

    def _record(self) -> None:
        validates = self._validation_is_due()
        if not validates and self._step % math.ceil(self._steps / _HISTORY_POINTS):
            return
        loss, accuracy, _ = (self._totals / self._totals[2]).tolist()
        self._totals.zero_()
        if not math.isfinite(loss):
            self.discard_state()
            raise RobcapsError("Training diverged: the loss is not finite. Lower train.learning_rate.")
        entry = {"epoch": self._step / self._epoch_steps, "loss": loss, "accuracy": accuracy}
        self.history.append(entry)
        if validates and len(self._validation):
            entry |= self._validate()
            if self._recipe.keep == "best" and self.kept is entry:
                self._best = {name: tensor.clone() for name, tensor in self._model.state_dict().items()}

    def _validate(self) -> dict[str, float]:
        self._model.eval()
        own = [
            self._validate_batch(indices)
            for indices in self._validation.split(self._batch_size)[self._rank :: self._processes]
        ]
        batches = [figures for share in distributed.gather(lambda: own) for figures in share]
        return {name: sum(figures[name] for figures in batches) / len(self._validation) for name in batches[0]}

    def _validate_batch(self, indices: Tensor) -> dict[str, float]:
        images, labels = self._split.batch(indices, self._device)
        with torch.no_grad(), self._precision():
            loss, scores = self._model.loss(images, labels, hard=self._step > self._easy_steps)
        correct = scores.argmax(1) == labels
        step = self._for_defences(images, labels)
        masks = [mask for defence in self._defences if (mask := defence.survivors(step)) is not None]
        under_attack = {ROBUST: int(torch.stack([correct, *masks]).all(0).sum())} if masks else {}
        return {"validation_loss": float(loss) * len(labels), CLEAN: int(correct.sum())} | under_attack

    def _restore_best(self) -> None:
        if self._best:
            self._model.load_state_dict(self._best)

    def _save(self) -> None:
        if self._state_file is not None and not self._rank:
            parts = {"model": self._model.state_dict(), "best": self._best, "optimiser": self._optimisers.state()}
            tensors = {f"{part}/{name}": tensor for part, named in parts.items() for name, tensor in named.items()}
            content = {"step": self._step, "history": self.history, "totals": self._totals.tolist()}
            write_tensors(self._state_file, tensors, content | {"seconds": self.seconds})

    def _saved(self) -> tuple[dict[str, Tensor], dict[str, Any] | None]:
        if self._state_file is not None and self._state_file.exists():
            try:
                return read_tensors(self._state_file)
            except (safetensors.SafetensorError, ValueError):
                listener().note(f"{self._state_file} is damaged, so training starts afresh.")
        return {}, None

    def _resume(self) -> None:
        tensors, content = distributed.from_first(self._saved)
        if content is None:
            return
        self._model.load_state_dict(_part(tensors, "model"))
        self._optimisers.restore(_part(tensors, "optimiser"))
        self._best = _part(tensors, "best")
        self._step, self.history = content["step"], content["history"]
        self._started -= content["seconds"]
        self._totals = self._totals.new_tensor(content["totals"])
        listener().note(f"Resuming an interrupted run at step {self._step} of {self._steps}.")

    def discard_state(self) -> None:
        if self._state_file is not None and not self._rank:
            self._state_file.unlink(missing_ok=True)


def _part(tensors: Mapping[str, Any], part: str) -> dict[str, Tensor]:
    return {name.removeprefix(f"{part}/"): tensor for name, tensor in tensors.items() if name.startswith(f"{part}/")}
