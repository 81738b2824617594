"""DeepCaps' class-independent decoder."""

import itertools
import math

import torch
from torch import Tensor, nn
from torch.nn import functional

_SEED_CHANNELS = 16


class Decoder(nn.Module):
    """Draws an image from the chosen class capsule alone, which does not tell it the class."""

    def __init__(self, size: int, shape: tuple[int, int, int], working_sides: tuple[int, int]) -> None:
        super().__init__()
        self.shape, self.working_sides = shape, working_sides
        widths = (64, 32, 16, 8) if min(working_sides) >= 64 else (64, 32, 16)
        self.seed_sides = [math.ceil(side / 2 ** (len(widths) - 1)) for side in working_sides]
        self.seed = nn.Linear(size, _SEED_CHANNELS * math.prod(self.seed_sides))
        self.norm = nn.BatchNorm2d(_SEED_CHANNELS, eps=1e-3, momentum=0.2)
        self.widen = nn.ConvTranspose2d(_SEED_CHANNELS, widths[0], 3, padding=1)
        self.enlarge = nn.Sequential(*(nn.ConvTranspose2d(*pair, 3, 2, 1, 1) for pair in itertools.pairwise(widths)))
        self.paint = nn.ConvTranspose2d(widths[-1], shape[0], 3, padding=1)
        # Behind the final ReLU, a channel that starts below zero everywhere would never learn.
        nn.init.constant_(self.paint.bias, 0.2)  # type: ignore[arg-type]

    def forward(self, poses: Tensor, chosen: Tensor) -> Tensor:
        seed = self.seed(poses[torch.arange(len(poses), device=poses.device), chosen]).relu()
        features = self.widen(self.norm(seed.view(-1, *self.seed_sides, _SEED_CHANNELS).permute(0, 3, 1, 2)))
        height, width = self.working_sides
        # Like the encoder, this works on the image turned half a circle, where torch crops as the reference does.
        images = self.paint(self.enlarge(features)).flip(2, 3)[..., :height, :width].relu()
        return (
            images
            if self.working_sides == self.shape[1:]
            else functional.interpolate(images, self.shape[1:], mode="area")
        )
