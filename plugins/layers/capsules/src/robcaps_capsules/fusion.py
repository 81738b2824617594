"""Puts a pair of kernels behind one step of a routing loop, so that the loop is written once."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from robcaps_core.kernel_dispatch import backward_may_fuse, kernels_for

Formula = TypeVar("Formula", bound=Callable[..., Any])


def fused_by(module: str) -> Callable[[Formula], Formula]:
    """Let the kernels of `module` stand in for a function of tensors, wherever they can.

    The module defines `covers(*inputs)`, `forward(*inputs)` and `backward(*gradients, *inputs, wanted)`.
    Only the inputs are saved, so the backward kernel recomputes what it needs.
    """

    def decorate(formula: Formula) -> Formula:
        @functools.wraps(formula)
        def step(*inputs: Tensor) -> Any:
            kernels = kernels_for(module, *inputs)
            return formula(*inputs) if kernels is None else stand_in(kernels, formula, *inputs)

        return cast(Formula, step)

    return decorate


def stand_in(kernels: Any, formula: Callable[..., Any], *inputs: Tensor) -> Any:
    """`formula(*inputs)` by the `forward` and `backward` of `kernels`. Second derivatives go through the formula."""
    return _Fused.apply(kernels, formula, *inputs)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernels: Any, formula: Callable[..., Any], *inputs: Tensor) -> Any:
        ctx.kernels, ctx.formula = kernels, formula
        ctx.save_for_backward(*inputs)
        return kernels.forward(*inputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        wanted = ctx.needs_input_grad[2:]
        if backward_may_fuse(*gradients):
            return None, None, *ctx.kernels.backward(*gradients, *ctx.saved_tensors, wanted)
        return None, None, *_through_formula(ctx.formula, gradients, ctx.saved_tensors, wanted)


def _through_formula(
    formula: Callable[..., Any], gradients: Sequence[Tensor], inputs: Sequence[Tensor], wanted: Sequence[bool]
) -> list[Tensor | None]:
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # One input may be computed from another. Without aliases that path would be counted here and again outside.
        aliases = [item.view_as(item) for item in inputs]
        outputs = formula(*aliases)
    sources = [alias for alias, needed in zip(aliases, wanted, strict=True) if needed]
    found = iter(torch.autograd.grad(outputs, sources, gradients, create_graph=create_graph))
    return [next(found) if needed else None for needed in wanted]
