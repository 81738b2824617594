"""One model's copies in the processes that train it together."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from robcaps_core import distributed
from robcaps_core.interfaces.model import Model

Loss = Callable[[], tuple[Tensor, Tensor]]


class WholeStep(nn.Module):
    """What DistributedDataParallel sees: one forward pass a step, however many a defence makes inside it."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        # A model may have weights that its loss never reaches, and torch complains of searching for them in vain.
        self.unused = nn.Parameter(next(model.parameters()).new_zeros(1))

    def forward(self, loss_and_scores: Loss) -> tuple[Tensor, Tensor]:
        loss, scores = loss_and_scores()
        return loss, scores.detach()


def step_runner(model: nn.Module) -> Callable[[Loss], tuple[Tensor, Tensor]]:
    """Computes a step's loss so that its backward pass averages the gradients of all the processes."""
    if distributed.world_size() == 1:
        return lambda loss_and_scores: loss_and_scores()
    return nn.parallel.DistributedDataParallel(
        WholeStep(model), process_group=distributed.group(), find_unused_parameters=True
    )


def average(tensors: list[Tensor]) -> None:
    """Replace each tensor, in place, by its mean over the processes."""
    if distributed.world_size() > 1:
        joined = torch.cat([tensor.flatten() for tensor in tensors])
        torch.distributed.all_reduce(joined, group=distributed.group())
        for tensor, total in zip(tensors, joined.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(total.view_as(tensor) / distributed.world_size())


def as_in_first(model: Model) -> Model:
    """Take the tensors and the card of process 0, since calibration on a GPU does not repeat to the last bit."""
    if distributed.world_size() > 1:
        state, model.card = distributed.from_first(
            lambda: ({name: tensor.cpu() for name, tensor in model.state_dict().items()}, model.card)
        )
        model.load_state_dict(state)
    return model
