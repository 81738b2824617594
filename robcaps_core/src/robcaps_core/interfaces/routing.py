"""The routing contract."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor, nn


class Capsules(NamedTuple):
    """Poses (N, capsules, dimensions), and activations (N, capsules) where a rule has them."""

    poses: Tensor
    activations: Tensor | None = None

    def presence(self) -> Tensor:
        """The activations, for which the poses' lengths stand in when there are none."""
        return self.poses.norm(dim=-1) if self.activations is None else self.activations


@dataclass(frozen=True)
class RoutingLayer:
    """The sizes of one routed layer, and whether its model asks for a bias on the parents."""

    children: int
    child_size: int
    parents: int
    parent_size: int
    bias: bool = False


class Routing(nn.Module):
    """Maps child capsules to parents with weights of its own: `forward(Capsules) -> Capsules`."""

    def __init__(self, layer: RoutingLayer, options: Any) -> None:
        super().__init__()
        self.layer = layer
        self.options = options

    def mean_votes(self, children: Capsules) -> Tensor:
        """Each parent's votes averaged over the children, with no bias: (N, parents, parent_size)."""
        raise NotImplementedError

    @property
    def has_votes(self) -> bool:
        return type(self).mean_votes is not Routing.mean_votes

    def on_grid(self, layer: RoutingLayer) -> nn.Module | None:
        """The same rule between two capsule maps, with 3×3 votes shared by the child types, if it has that form.

        Maps are (N, size × types, H, W), with the types adjacent. `layer` counts types.
        """
        return None
