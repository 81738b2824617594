"""The step of inverted attention in which the children choose their parents."""

from torch import Tensor

from robcaps_capsules.dtypes import widened
from robcaps_capsules.fusion import fused_by
from robcaps_capsules.products import SumOfProducts
from robcaps_capsules.votes import scale_poses


@fused_by("robcaps_routing_inverted_attention.attention_triton")
def attending_rows(expected: Tensor, rows: Tensor) -> Tensor:
    """r_ij P_i, where r is the softmax over parents of ⟨P_j, P_i W_ij⟩ / side = ⟨P_j W_ijᵀ, P_i⟩ / side.

    `expected` is P_j W_ijᵀ, as (parents, N, side², children). `rows` is (N × side, side, children), and the result
    holds one such tensor for each parent.
    """
    parents, count, _, children = expected.shape
    side = rows.shape[1]
    agreement = SumOfProducts.apply(expected, rows.view(1, *expected.shape[1:]), (parents, count, 1, children))
    return scale_poses(row_couplings(widened(agreement).squeeze(2), side), rows)


def row_couplings(agreement: Tensor, side: int) -> Tensor:
    """From the agreement (parents, N, children) to each row's couplings (parents, N × side, children)."""
    return (agreement / side).softmax(0)[:, :, None].expand(-1, -1, side, -1).flatten(1, 2)
