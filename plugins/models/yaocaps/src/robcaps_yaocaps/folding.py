"""A frozen YaoCaps' primary capsules and first routing pass, with no copy of its largest map."""

from torch import Tensor, nn
from torch.nn import functional

from robcaps_capsules.dtypes import widened
from robcaps_capsules.rescaling import rescaled, to_length
from robcaps_capsules.squash import capsules_of
from robcaps_capsules.twins import frozen, twin_of
from robcaps_routing_inverted_attention.windowed import WindowedAttention


class FoldedEntry(nn.Module):
    """The primary convolution, its layer norm and `layer.start`.

    The convolution takes over the norm's centring, and puts the types adjacent. The votes take over its weight and
    bias, as one group of a convolution for each row of the poses. What is left of the norm is a rescaling.
    """

    def __init__(self, primary: nn.Conv2d, norm: nn.LayerNorm, layer: WindowedAttention) -> None:
        super().__init__()
        self.side, self.stride, self.norm = layer.side, layer.stride, layer.norm
        self.epsilon = norm.eps * self.side**2
        filters = primary.weight.unflatten(0, (-1, self.side**2)).transpose(0, 1)
        self.primary = twin_of(primary, weight=frozen((filters - filters.mean(0)).flatten(0, 1)))
        kernel = layer.kernel().unflatten(1, (self.side, -1)) / layer.layer.parents
        scale, shift = (item.view(self.side, 1, self.side, 1, 1, 1) for item in (norm.weight, norm.bias))
        self.weight = frozen((kernel * scale).flatten(2, 3).flatten(0, 1))
        self.bias = frozen((kernel * shift).sum((2, 3, 4, 5)).flatten())

    def forward(self, features: Tensor) -> Tensor:
        centred = capsules_of(self.primary(features), self.side**2)
        poses = rescaled(centred, to_length(self.side, self.epsilon)).flatten(-2).permute(0, 3, 1, 2)
        sums = functional.conv2d(poses, self.weight, self.bias, self.stride, 0, 1, self.side)
        rows = sums.permute(0, 2, 3, 1).unflatten(-1, (self.side, -1, self.side))
        return self.norm(widened(rows).transpose(3, 4).flatten(4))
