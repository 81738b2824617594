"""The residual blocks of the CIFAR networks, and their three stages."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional

from robcaps_cnn.layers import convolution

WIDTHS = (16, 32, 64)


class PaddedBlock(nn.Module):
    """He et al.'s block. Where the map shrinks, its shortcut takes every second pixel and adds zero channels."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.stride, self.added_on_each_side = stride, (outputs - inputs) // 2
        self.conv1 = convolution(inputs, outputs, stride=stride)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = convolution(outputs, outputs)
        self.bn2 = nn.BatchNorm2d(outputs)

    def forward(self, features: Tensor) -> Tensor:
        branch = self.bn2(self.conv2(self.bn1(self.conv1(features)).relu_()))
        if self.stride > 1:
            padding = (0, 0, 0, 0, self.added_on_each_side, self.added_on_each_side)
            features = functional.pad(features[:, :, :: self.stride, :: self.stride], padding)
        return branch.add_(features).relu_()


class PreActivationBlock(nn.Module):
    """Batch norm and ReLU come before each convolution. A 1×1 projection reads the block's raw input."""

    def __init__(self, inputs: int, outputs: int, stride: int, *, bias: bool = False) -> None:
        super().__init__()
        self.entry: nn.Module = nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(inplace=True))
        self.conv1 = convolution(inputs, outputs, stride=stride, bias=bias)
        self.bn = nn.BatchNorm2d(outputs)
        self.conv2 = convolution(outputs, outputs, bias=bias)
        self.shortcut = convolution(inputs, outputs, 1, stride, bias=bias) if stride > 1 else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        return self.conv2(self.bn(self.conv1(self.entry(features))).relu_()).add_(self.shortcut(features))


def stages(block: Callable[[int, int, int], nn.Module], blocks: int) -> dict[str, nn.Sequential]:
    """`layer1` to `layer3`, of `blocks` blocks each. The last two halve the map."""
    built = {}
    for number, (inputs, width) in enumerate(zip((WIDTHS[0], *WIDTHS), WIDTHS, strict=False), 1):
        first = block(inputs, width, width // inputs)
        built[f"layer{number}"] = nn.Sequential(first, *(block(width, width, 1) for _ in range(blocks - 1)))
    return built
