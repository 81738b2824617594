"""The model under attack: an exact judge, and a fast copy to search with."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from robcaps_core.devices import DeviceLike, choose_device, default_batch_size, seeded
from robcaps_core.errors import RobcapsError, first_line
from robcaps_core.evaluation.borrowing import borrowed
from robcaps_core.interfaces.dataset import Split
from robcaps_core.interfaces.model import Model
from robcaps_core.models.wrapper import Wrapper, wrap
from robcaps_core.precision import MixedPrecision, exact

# Takes a batch's scores, and the batch's place among all the images, to one value per image.
BatchObjective = Callable[[Tensor, slice], Tensor]


class Gradients(NamedTuple):
    scores: Tensor
    objective: Tensor
    gradient: Tensor


class Victim:
    """Runs any number of images through a borrowed model in batches, and counts the passes."""

    def __init__(self, model: Model, example: Tensor, batch_size: int) -> None:
        self.model = model
        self.device = example.device
        self.batch_size = batch_size
        self.passes: Counter[str] = Counter()
        self.mixed_precision: MixedPrecision | None = None
        try:
            if isinstance(model, Wrapper):
                with torch.no_grad(), exact(self.device):
                    model.recognise_scores(example)
            first = self.judge(example)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, ValueError, TypeError, AssertionError) as error:
            shape = "×".join(map(str, example.shape[1:]))
            raise RobcapsError(f"The model fails on float32 images of {shape} ({first_line(error)}).") from error
        self.classes = first.shape[1]
        self.is_random = bool((first - self.judge(example)).abs().max() > 1e-4 * first.abs().max())
        self._twin: Model | None = None

    @property
    def twin(self) -> Model:
        if self._twin is None:
            self._twin = self.model.for_search()
        return self._twin

    def judge(self, images: Tensor) -> Tensor:
        """The scores that verdicts rest on: the model itself, in float32, on the PyTorch path."""
        self.passes["verdict"] += len(images)
        with torch.no_grad(), exact(self.device):
            # The copy keeps a model that works in place away from the images that we return.
            scores = torch.cat([self.model(images[batch].clone()) for batch in self._batches(images)])
        if not scores.isfinite().all():
            raise RobcapsError(
                "The model returned NaN or infinite scores, so no verdict is possible. Check its weights."
            )
        return scores

    def scores(self, images: Tensor) -> Tensor:
        """Scores to search with, which may come from low precision and fused kernels."""
        self.passes["forward"] += len(images)
        batches = []
        for batch in self._batches(images):
            with torch.no_grad(), self._searching():
                batches.append(self.twin(images[batch].clone()).float())
        return torch.cat(batches)

    def gradients(self, images: Tensor, objective: BatchObjective, *, votes: bool = False) -> Gradients:
        """The usual scores, and the objective with its gradient, taken on vote scores if `votes`."""
        self.passes["gradient"] += len(images)
        batches = []
        for batch in self._batches(images):
            inputs = images[batch].detach().requires_grad_()
            with torch.enable_grad():
                with self._searching():
                    scores, followed = self._outputs(inputs.clone(), votes)
                values = objective(followed.float(), batch)
                batches.append((scores.detach().float(), values.detach(), _gradient(values, inputs)))
        return Gradients(*(torch.cat(column) for column in zip(*batches, strict=True)))

    def _outputs(self, inputs: Tensor, votes: bool) -> tuple[Tensor, Tensor]:
        if votes:
            return self.twin.scores_and_votes(inputs)
        scores = self.twin(inputs)
        return scores, scores

    def _searching(self) -> AbstractContextManager[object]:
        if self.mixed_precision is None:
            return torch.autocast(self.device.type, enabled=False)
        return self.mixed_precision.forward_pass()

    def _batches(self, images: Tensor) -> list[slice]:
        return [slice(start, start + self.batch_size) for start in range(0, len(images), self.batch_size)]


def _gradient(values: Tensor, inputs: Tensor) -> Tensor:
    gradient = torch.autograd.grad(values.sum(), inputs, allow_unused=True)[0] if values.requires_grad else None
    if gradient is None:
        raise RobcapsError(
            "No gradient flows from the model's scores to its input. "
            "Remove any `detach()`, `no_grad()`, integer cast or NumPy step from its forward pass."
        )
    return gradient


@contextmanager
def under_attack(
    module: nn.Module, split: Split, device: DeviceLike, batch_size: int | None, seed: int
) -> Iterator[Victim]:
    """Borrow a module, seed the global generators, and put both back afterwards."""
    model = module if isinstance(module, Model) else wrap(module)
    where = choose_device(_home(model, split) if device is None else device)
    with seeded(seed, where), borrowed(model, where):
        example, _ = split.batch(slice(2), where)
        yield Victim(model, example, batch_size or default_batch_size(split.shape, where))


def _home(model: Model, split: Split) -> DeviceLike:
    """Our own models go to the best device. Another may hold tensors that cannot follow, so it stays where it is."""
    device = [*model.parameters(), *model.buffers(), split.images][0].device
    return None if device.type == "cpu" and model.card is not None else device
