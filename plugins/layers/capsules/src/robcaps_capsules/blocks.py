"""Agreement and weighted votes on a CPU, a few parents at a time.

Both are derivatives of one form, Σ c_ij v_j · W_ij u_i, and so are their gradients. Whole, each would pass through a
(parents, N, child_size, children) tensor. In blocks, that tensor stays in the cache and is not kept for the backward
pass. Couplings are (parents, N, children), poses (N, child_size, children) and parents (parents, N, parent_size).
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from robcaps_capsules.products import sum_of_products
from robcaps_core.kernel_dispatch import plain_on_cpu

BLOCK = 2**21  # elements
_SMALLEST_ONEDNN_POSES = 2**16


def pay(poses: Tensor, weight: Tensor) -> bool:
    """Whether this layer is on a CPU, and too large for the cache. Otherwise the backward pass need not recompute."""
    return plain_on_cpu(poses, weight) and 2 * _parents_in_a_block(poses) < len(weight)


class Agreement:
    """û_ij · v_j, for `fusion.stand_in`."""

    @staticmethod
    def forward(parents: Tensor, poses: Tensor, weight: Tensor) -> Any:
        return _derivatives(None, poses, weight, parents, (True, False, False, False))[0]

    @staticmethod
    def backward(gradient: Tensor, parents: Tensor, poses: Tensor, weight: Tensor, wanted: Sequence[bool]) -> Any:
        _, *others, for_parents = _derivatives(gradient, poses, weight, parents, (False, *wanted[1:], wanted[0]))
        return for_parents, *others


class WeightedVotes:
    """Σ_i c_ij û_ij, for `fusion.stand_in`."""

    @staticmethod
    def forward(couplings: Tensor, poses: Tensor, weight: Tensor) -> Any:
        return _derivatives(couplings, poses, weight, None, (False, False, False, True))[3]

    @staticmethod
    def backward(gradient: Tensor, couplings: Tensor, poses: Tensor, weight: Tensor, wanted: Sequence[bool]) -> Any:
        return _derivatives(couplings, poses, weight, gradient.contiguous(), (*wanted, False))[:3]


def _derivatives(
    couplings: Any, poses: Tensor, weight: Tensor, parents: Any, wanted: Sequence[bool]
) -> tuple[Tensor | None, ...]:
    """The form's derivative in each wanted argument. None of them reads its own argument, which may be None."""
    count, _, children = poses.shape
    shapes = {0: (len(weight), count, children), 2: weight.shape, 3: (len(weight), count, weight.shape[1])}
    for_couplings, for_weight, for_parents = (
        poses.new_empty(shape) if wanted[index] else None for index, shape in shapes.items()
    )
    for_poses, step = None, _parents_in_a_block(poses)
    multiply = _onednn_product if _suits_onednn(poses) else torch.bmm
    for start in range(0, len(weight), step):
        block = slice(start, start + step)
        if wanted[0] or wanted[1]:
            expected = multiply(parents[block], weight[block]).view(-1, *poses.shape)
            if wanted[1]:
                for_poses = sum_of_products(expected, couplings[block, :, None], (1, *poses.shape), for_poses)
            if for_couplings is not None:
                shape = (len(expected), count, 1, children)
                for_couplings[block] = sum_of_products(expected, poses[None], shape).squeeze(2)
        if wanted[2] or wanted[3]:
            scaled = (couplings[block, :, None] * poses).flatten(2)
            if for_weight is not None:
                for_weight[block] = multiply(parents[block].mT, scaled)
            if for_parents is not None:
                for_parents[block] = multiply(scaled, weight[block].mT)
    return for_couplings, None if for_poses is None else for_poses[0], for_weight, for_parents


def _parents_in_a_block(poses: Tensor) -> int:
    return 1 if _suits_onednn(poses) else max(1, BLOCK // poses.numel())


def _suits_onednn(poses: Tensor) -> bool:
    """Torch gives float32 products to MKL, which on AMD processors runs at half of oneDNN's rate."""
    large = poses.dtype == torch.float32 and poses.numel() >= _SMALLEST_ONEDNN_POSES
    return large and torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)


def _onednn_product(left: Tensor, right: Tensor) -> Tensor:
    """`bmm` for a batch of one."""
    return torch.ops.mkldnn._linear_pointwise(left[0], right[0].T, None, "none", [], "")[None]
