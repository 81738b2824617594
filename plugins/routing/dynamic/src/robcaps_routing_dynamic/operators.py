"""The operators `robcaps::dynamic_routing` and `robcaps::grid_routing`."""

import torch

from robcaps_routing_dynamic import dense, grid

torch.library.define(
    "robcaps::dynamic_routing", "(Tensor poses, Tensor weight, Tensor? bias, int iterations) -> Tensor"
)
torch.library.impl("robcaps::dynamic_routing", "CompositeImplicitAutograd", dense.route)
torch.library.define(
    "robcaps::grid_routing", "(Tensor patches, Tensor weight, Tensor bias, int iterations, bool joint) -> Tensor"
)
torch.library.impl("robcaps::grid_routing", "CompositeImplicitAutograd", grid.route)

dynamic_routing = torch.ops.robcaps.dynamic_routing
grid_routing = torch.ops.robcaps.grid_routing
