"""The model under attack: an exact judge, and a fast copy to search with."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from robcaps_core.allocator import keeping_freed_memory
from robcaps_core.devices import (
    DeviceLike,
    choose_device,
    default_batch_size,
    derived_seed,
    generator_states,
    is_out_of_memory,
    seeded,
)
from robcaps_core.errors import NoGradientError, RobcapsError, first_line
from robcaps_core.evaluation.borrowing import borrowed
from robcaps_core.evaluation.evasion import Goal, evasive_outputs
from robcaps_core.evaluation.graphs import Replayed
from robcaps_core.interfaces.dataset import Split
from robcaps_core.interfaces.model import REJECTED, Model, as_logits
from robcaps_core.models.wrapper import Wrapper, wrap
from robcaps_core.precision import MixedPrecision, exact, without_tf32

T = TypeVar("T")

_MOST_GROWTH = 4
# Up to these a second call costs more than a new batch size. An attack's step would make that call many times.
_ANY_SIZE, _ANY_SIZE_IN_A_STEP = 8, 64
_PADDED_RANGE = 16  # of the largest padded batch over the smallest
_REPEATS = 8  # a coin that is tossed once for a whole batch, as for a random flip, often falls the same way twice

# Takes a batch's scores, and the batch's place among all the images, to one value per image, (N,), or several, (N, M).
BatchObjective = Callable[[Tensor, slice], Tensor]


class Gradients(NamedTuple):
    scores: Tensor
    objective: Tensor
    gradient: Tensor


class Victim:
    """Runs any number of images through a borrowed model in batches, and counts the passes."""

    def __init__(self, model: Model, examples: Tensor, batch_size: int, seed: int) -> None:
        self.model, self.batch_size, self._seed = model, batch_size, seed
        self.device = examples.device
        self.passes: Counter[str] = Counter()
        self.mixed_precision: MixedPrecision | None = None
        self.float32_layers: MixedPrecision | None = None
        self.largest_batch = batch_size
        self.graphs: dict[object, Replayed] | None = None  # by what they were captured from; None for no graphs
        self.smallest_batch: int | None = None  # where batches are padded to a few sizes
        self.draws = 1
        self.heeds_alarms = model.rejects  # off while an attack is to be unaware of the model's detector
        try:
            self._examine(examples)
        except (RuntimeError, ValueError, TypeError, AssertionError, IndexError) as error:
            if is_out_of_memory(error):
                raise
            shape = "×".join(map(str, examples.shape[1:]))
            raise RobcapsError(f"The model fails on float32 images of {shape} ({first_line(error)}).") from error

    def _examine(self, examples: Tensor) -> None:
        if isinstance(self.model, Wrapper):
            with torch.no_grad(), exact(self.device):
                self.model.recognise_scores(examples)

        def beside(companion: Tensor) -> Tensor:
            # Logarithms, because saturated probabilities all look alike.
            return as_logits(self._exact(self.model, torch.cat([examples, companion])), self.model.scores_are)[:-1]

        def differs(*scores: Tensor) -> bool:
            return bool((first - torch.stack(scores)).abs().max() > 1e-4 * first.abs().max())

        before = generator_states(self.device)
        first = beside(examples[:1])
        self.classes, varies = first.shape[1], differs(beside(1 - examples[:1]))
        may_draw = varies or generator_states(self.device) != before or _may_hide_a_generator(self.model)
        self.is_random = may_draw and differs(*(beside(examples[:1]) for _ in range(_REPEATS)))
        self.depends_on_batch = varies and not self.is_random

    @functools.cached_property
    def twin(self) -> Model:
        return self.model.for_search()

    @contextmanager
    def precise(self) -> Iterator[None]:
        """Search in float32 inside the block."""
        chosen, self.mixed_precision = self.mixed_precision, None
        try:
            yield
        finally:
            self.mixed_precision = chosen

    def searching(self) -> AbstractContextManager[object]:
        """The arithmetic of one forward pass of the search."""
        mode = self.mixed_precision or self.float32_layers
        return mode.forward_pass() if mode else torch.autocast(self.device.type, enabled=False)

    def grow_batches(self, size: int) -> None:
        """Take up to `size` images at a time, as a light model should, unless the caller or memory has set a limit."""
        self.batch_size = max(self.batch_size, min(size, self.largest_batch))

    def judge(self, images: Tensor, indices: Tensor) -> Tensor:
        """The scores that verdicts rest on: the model itself, in float32, on the PyTorch path.

        A randomised model gets one fixed draw for each sample index, so that more verdicts bring no more luck.
        """
        return self._exactly(self.model, images, indices)

    def alarms(self, images: Tensor, indices: Tensor) -> Tensor:
        """The verdict of a model that `rejects`, under the same rules: (N,), and above 0 for a rejection."""
        return self._exactly(
            lambda batch: self.model.scores_and_alarms(batch, lambda scores: scores.argmax(1))[1], images, indices
        )

    def predict(self, images: Tensor, indices: Tensor, scores: Tensor | None = None) -> Tensor:
        """Each image's class, or `REJECTED`. `scores` are the judge's, where the caller has them already."""
        classes = (self.judge(images, indices) if scores is None else scores).argmax(1)
        return classes.masked_fill(self.alarms(images, indices) > 0, REJECTED) if self.heeds_alarms else classes

    def _exactly(self, forward: Callable[[Tensor], Tensor], images: Tensor, indices: Tensor) -> Tensor:
        self.passes["verdict"] += len(images)
        if not self.is_random:

            def of_batch(batch: slice) -> Tensor:
                return self._exact(forward, self._padded(images[batch]))[: batch.stop - batch.start]

            return torch.cat(self._in_batches(len(images), of_batch, _ANY_SIZE))
        outputs = []
        for image, index in zip(images, indices.tolist(), strict=True):
            with seeded(derived_seed(self._seed, index), self.device):
                outputs.append(self._exact(forward, image[None]))
        return torch.cat(outputs)

    def scores(self, images: Tensor, goal: Goal | None = None) -> Tensor:
        """Scores to search with, maybe from low precision and fused kernels. A `goal` lets them heed alarms."""

        def of_batch(batch: slice) -> tuple[Tensor]:
            with torch.no_grad():
                scores, _ = self._searched(images[batch], goal and goal.part(batch), votes=False)
            self.passes["forward"] += len(scores)
            return (scores,)

        # A search by scores makes thousands of cheap passes, and a second call for each remainder would double them.
        return self._averaged(len(images), of_batch, math.inf)[0]

    def gradients(
        self, images: Tensor, objective: BatchObjective, *, votes: bool = False, goal: Goal | None = None
    ) -> Gradients:
        """The usual scores, and the objective with its gradient, taken on vote scores if `votes`.

        M values for each image share one forward pass, and have gradients of shape (N, M, C, H, W).
        """
        of_batch = functools.partial(self._of_batch, images, objective, votes, goal)
        return Gradients(*self._averaged(len(images), of_batch, _ANY_SIZE_IN_A_STEP))

    def _of_batch(
        self, images: Tensor, objective: BatchObjective, votes: bool, goal: Goal | None, batch: slice
    ) -> Gradients:
        inputs, replay = images[batch].detach().requires_grad_(), self._replayed(votes) if goal is None else None
        with torch.enable_grad():
            with _needing_gradients(only_if="requires grad"):
                scores, followed = self._searched(inputs, goal and goal.part(batch), votes, replay)
            values = objective(followed, batch)
            if values.dim() == 1:
                gradient = _gradient(values, inputs)
            elif replay:  # a graph's backward pass reuses memory, and cannot be run twice
                self.graphs = None
                return self._of_batch(images, objective, votes, goal, batch)
            else:
                gradient = torch.stack([_gradient(column, inputs, again=True) for column in values.unbind(1)], 1)
        self.passes["gradient"] += values.numel()
        return Gradients(scores.detach(), values.detach(), gradient)

    def _averaged(self, count: int, work: Callable[[slice], Sequence[Tensor]], any_size: float) -> list[Tensor]:
        """What `work` gives for all the images, as the mean over the draws of a randomised model."""

        def one_draw() -> list[Tensor]:
            batches = self._in_batches(count, work, any_size)
            return [*batches[0]] if len(batches) == 1 else [torch.cat(parts) for parts in zip(*batches, strict=True)]

        means = one_draw()
        for draw in range(2, self.draws + 1):
            means = [torch.lerp(mean, new, 1 / draw) for mean, new in zip(means, one_draw(), strict=True)]
        return means

    def _exact(self, forward: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        with torch.no_grad(), exact(self.device):
            # The copy keeps a model that works in place away from the images that we return.
            scores = forward(images.clone())
        if not scores.isfinite().all():
            raise RobcapsError("The model returned NaN or infinite scores, so no verdict is possible. Check it.")
        return scores

    def _padded(self, images: Tensor) -> Tensor:
        """Up to the batch size, or a half, a quarter... of it: a GPU's libraries prepare each size, and slowly."""
        if self.smallest_batch is None:
            return images
        size = self.batch_size
        while size > 1 and (half := (size + 1) // 2) >= max(len(images), self.smallest_batch):
            size = half
        filler = images[:1].detach().expand(max(0, size - len(images)), -1, -1, -1)
        return torch.cat([images, filler]) if len(filler) else images

    def _searched(
        self, images: Tensor, goal: Goal | None, votes: bool, replay: Replayed | None = None
    ) -> tuple[Tensor, Tensor]:
        if goal is not None or self.smallest_batch is None:
            return self._outputs(images, goal, votes)
        padded = self._padded(images)
        scores, followed = replay(padded) if replay else self._outputs(padded, None, votes)
        return scores[: len(images)], followed[: len(images)]

    def _outputs(self, images: Tensor, goal: Goal | None, votes: bool) -> tuple[Tensor, Tensor]:
        """The search's scores, and those that the objective follows."""
        twin, inputs = self.twin, images.clone()
        with self.searching():
            if goal is not None:
                scores, followed = evasive_outputs(twin, self.model.scores_are, inputs, goal, votes)
            else:
                scores, followed = twin.scores_and_votes(inputs) if votes else [twin(inputs)] * 2
        return scores.float(), followed.float()

    def _replayed(self, votes: bool) -> Replayed | None:
        if self.graphs is None:
            return None
        key = (self.twin, self.mixed_precision or self.float32_layers, votes)
        return self.graphs.setdefault(key, Replayed(functools.partial(self._outputs, goal=None, votes=votes)))

    def whole_batches(self, count: int) -> int:
        """`count` without the remainder that would make a small batch of its own."""
        if self.depends_on_batch:
            return count
        return count - count % self.batch_size or self._next_size(count, _ANY_SIZE)

    def _next_size(self, left: int, any_size: float) -> int:
        """A CPU's library builds and keeps code for each batch size, so one above `any_size` is rounded down."""
        if any_size < left < self.batch_size and self.device.type == "cpu" and not self.depends_on_batch:
            return left - left % 2 ** (left.bit_length() - 2)  # 8, 12, 16, 24, 32, 48...
        return min(left, self.batch_size)

    def _in_batches(self, count: int, work: Callable[[slice], T], any_size: float) -> list[T]:
        """Cover `count` images, with smaller batches from the moment that the device runs out of memory."""
        outputs, start = [], 0
        while start < count:
            stop = start + self._next_size(count - start, any_size)
            try:
                with without_tf32(self.device):
                    outputs.append(work(slice(start, stop)))
                start = stop
            except (RuntimeError, MemoryError) as error:
                if stop - start == 1 or not is_out_of_memory(error):
                    raise
                self.batch_size = self.largest_batch = (stop - start) // 2
                self.graphs = None  # they hold on to memory
        return outputs


def _may_hide_a_generator(model: Model) -> bool:
    """Torch's layers and a plugin's draw from the global generators. Any other code may keep its own."""
    return any(
        not type(module).__module__.startswith(("torch.", "torchvision.", "robcaps_"))
        or (module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))
        for module in model.modules()
    )


@contextmanager
def _needing_gradients(only_if: str = "") -> Iterator[None]:
    """Name the cause when a model that runs without gradients fails with them."""
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error) or only_if not in str(error):
            raise
        raise NoGradientError(
            f"The model cannot be differentiated ({first_line(error)}). Mend it, or use `auto`."
        ) from error


def _gradient(values: Tensor, inputs: Tensor, *, again: bool = False) -> Tensor:
    gradient = None
    if values.requires_grad:
        with _needing_gradients():
            (gradient,) = torch.autograd.grad(values.sum(), inputs, allow_unused=True, retain_graph=again)
    if gradient is None:
        raise NoGradientError(
            "No gradient flows from the model's scores to its input. Use the attack `auto`, or remove any "
            "`detach()`, `no_grad()`, integer cast or NumPy step from its forward pass."
        )
    return gradient


@contextmanager
def under_attack(
    module: nn.Module, split: Split, device: DeviceLike, batch_size: int | None, seed: int
) -> Iterator[Victim]:
    """Borrow a module, seed the global generators, and put both back afterwards."""
    model = module if isinstance(module, Model) else wrap(module)
    where = choose_device(_home(model, split) if device is None else device)
    with keeping_freed_memory(), seeded(seed, where), borrowed(model, where):
        examples, _ = split.batch(slice(2), where)
        victim = Victim(model, examples, batch_size or default_batch_size(split.shape, where), seed)
        if batch_size is None and where.type == "cpu":
            victim.largest_batch *= _MOST_GROWTH
        if where.type == "cuda" and not victim.is_random and not victim.depends_on_batch:
            victim.graphs, victim.smallest_batch = {}, min(len(split), victim.batch_size // _PADDED_RANGE)
        try:
            yield victim
        finally:
            victim.graphs = None


def _home(model: Model, split: Split) -> DeviceLike:
    """Our own models go to the best device. Another may hold tensors that cannot follow, so it stays where it is."""
    device = next(itertools.chain(model.parameters(), [split.images])).device
    return None if device.type == "cpu" and model.card is not None else device
