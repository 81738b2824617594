"""The fully connected decoder of Sabour et al."""

import math

from torch import Tensor, nn
from torch.nn import functional


class DenseDecoder(nn.Module):
    """Draws an image from the class capsules, with all but the chosen one set to zero."""

    def __init__(self, classes: int, size: int, shape: tuple[int, int, int]) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(classes * size, 512),
            nn.ReLU(),
            nn.Linear(512, 1024),
            nn.ReLU(),
            nn.Linear(1024, math.prod(shape)),
            nn.Sigmoid(),
            nn.Unflatten(1, shape),
        )

    def forward(self, poses: Tensor, chosen: Tensor) -> Tensor:
        return self.layers((poses * functional.one_hot(chosen, poses.shape[1])[..., None]).flatten(1))
