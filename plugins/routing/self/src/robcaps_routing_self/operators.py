"""The operator `robcaps::self_routing`."""

import torch

from robcaps_routing_self import routing

torch.library.define(
    "robcaps::self_routing",
    "(Tensor poses, Tensor activations, Tensor weight, Tensor router, Tensor bias) -> (Tensor, Tensor)",
)
torch.library.impl("robcaps::self_routing", "CompositeImplicitAutograd", routing.route)

self_routing = torch.ops.robcaps.self_routing
