"""One step and its projection, as a single kernel where there is one for the ball."""

from collections.abc import Iterator

import torch
from torch import Tensor

from robcaps_core import Ball
from robcaps_core.evaluation.balls import L2Ball, LinfBall
from robcaps_core.interfaces.kernel import TritonKernel
from robcaps_core.kernel_dispatch import kernels_for, triton_is_paid_for

KERNELS = "robcaps_attack_gradient.step_triton"


def step_and_project(
    ball: Ball, images: Tensor, current: Tensor, gradient: Tensor, sizes: Tensor, budgets: Tensor
) -> Tensor:
    fuses = type(ball) in (LinfBall, L2Ball) and triton_is_paid_for()
    kernels = kernels_for(KERNELS, images, current, gradient, sizes) if fuses else None
    if kernels is None:
        return ball.step(images, current, gradient, sizes, budgets)
    radii = ball.radii(budgets, images) if isinstance(ball, L2Ball) else budgets
    return kernels.step(images, current, gradient, sizes, radii.float(), euclidean=isinstance(ball, L2Ball))


class StepKernel(TritonKernel):
    module, dtypes = KERNELS, (torch.float32,)

    def cases(self, dtype: torch.dtype) -> Iterator[list[Tensor]]:
        for shape in ((5, 1, 7, 9), (3, 3, 32, 33)):
            images, gradient = torch.rand(shape), torch.randn(shape).relu() - torch.randn(shape).relu()
            gradient[0] = 0
            yield [images, (images + 0.05 * torch.randn(shape)).clamp(0, 1), gradient, torch.rand(len(images)) / 4]

    def plain(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        images, current, gradient, sizes = inputs
        balls = ((LinfBall(), sizes / 2), (L2Ball(), sizes * 8))
        return tuple(step_and_project(ball, images, current, gradient, sizes, sized.double()) for ball, sized in balls)
