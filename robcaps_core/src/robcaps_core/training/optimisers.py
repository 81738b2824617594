"""A recipe's optimisers and learning-rate schedule."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from robcaps_core.precision import bfloat16_is_faster
from robcaps_core.training.recipe import Recipe


def rate_factor(recipe: Recipe, progress: float, epochs: float) -> float:
    """The learning rate as a share of its peak, at `progress` (0 to 1) through a phase of `epochs`."""
    if recipe.schedule == "one-cycle":
        return progress / recipe.warm_up if progress < recipe.warm_up else (1 - progress) / (1 - recipe.warm_up)
    decays = sum(progress >= share for share in recipe.decay_at)
    decays += int(progress * epochs / recipe.decay_every) if recipe.decay_every else 0
    return max(recipe.decay**decays, recipe.lowest_rate)


class _WithoutBfloat16(TorchFunctionMode):
    """Muon casts to bfloat16 on any device. Where that is emulated, its products take longer than the model's."""

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return args[0].clone() if func is Tensor.bfloat16 else func(*args, **(kwargs or {}))


class Optimisers:
    """Updates every trainable weight of a channels-last model, and keeps its state as plain tensors.

    A module may scale the learning rate of its own weights, with `rate_scales = {"name": factor}`.
    """

    def __init__(self, model: nn.Module, recipe: Recipe) -> None:
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        self._model = model
        self._kernels = _hidden_kernels(model) if recipe.optimiser == "muon" else []
        # Muon takes only matrices, so it is given views that share the kernels' memory.
        self._matrices = [_as_matrix(kernel.detach()) for kernel in self._kernels]
        others = _by_rate(
            model, [weight for weight in weights if not any(weight is kernel for kernel in self._kernels)]
        )
        rate, decay = recipe.learning_rate, recipe.weight_decay
        self._all: list[torch.optim.Optimizer] = [
            torch.optim.SGD(others, rate, momentum=0.9, weight_decay=decay, fused=True)
            if recipe.optimiser == "sgd"
            else torch.optim.AdamW(others, rate, weight_decay=decay, fused=True)
        ]
        if self._matrices:
            self._all.append(torch.optim.Muon(self._matrices, recipe.muon_rate, decay, momentum=0.9, ns_steps=3))
        is_emulated = self._matrices and not bfloat16_is_faster(self._matrices[0].device)
        self._arithmetic = _WithoutBfloat16() if is_emulated else nullcontext()
        self._peak_rates = [rate, recipe.muon_rate]

    def step(self, factor: float) -> None:
        """Apply the gradients at `factor` times the peak rates, and clear them."""
        for kernel, matrix in zip(self._kernels, self._matrices, strict=True):
            matrix.grad = None if kernel.grad is None else _as_matrix(kernel.grad)
        for optimiser, peak in zip(self._all, self._peak_rates, strict=False):
            for group in optimiser.param_groups:
                group["lr"] = peak * factor * group.get("scale", 1.0)
            with self._arithmetic:
                optimiser.step()
        self._model.zero_grad()

    def state(self) -> dict[str, Tensor]:
        return {
            f"{number}.{weight}.{name}": tensor
            for number, optimiser in enumerate(self._all)
            for weight, tensors in optimiser.state_dict()["state"].items()
            for name, tensor in tensors.items()
        }

    def restore(self, state: Mapping[str, Tensor]) -> None:
        stored = [optimiser.state_dict() for optimiser in self._all]
        for key, tensor in state.items():
            number, position, name = key.split(".")
            groups = self._all[int(number)].param_groups
            weight = [weight for group in groups for weight in group["params"]][int(position)]
            # Fused updates walk raw memory, so each moment must be laid out as its weight is.
            laid_out = torch.empty_like(weight).copy_(tensor) if tensor.shape == weight.shape else tensor.clone()
            stored[int(number)]["state"].setdefault(int(position), {})[name] = laid_out
        for optimiser, content in zip(self._all, stored, strict=True):
            optimiser.load_state_dict(content)


def _by_rate(model: nn.Module, weights: list[nn.Parameter]) -> list[dict[str, Any]]:
    scales = {
        getattr(module, name): scale
        for module in model.modules()
        for name, scale in getattr(module, "rate_scales", {}).items()
    }
    groups = defaultdict(list)
    for weight in weights:
        groups[scales.get(weight, 1.0)].append(weight)
    return [{"params": members, "scale": scale} for scale, members in groups.items()]


def _hidden_kernels(model: nn.Module) -> list[Tensor]:
    convolutions = [module for module in model.modules() if isinstance(module, nn.Conv2d) and module.groups == 1]
    return [
        layer.weight
        for layer in convolutions[1:]
        if layer.weight.requires_grad and layer.weight.is_contiguous(memory_format=torch.channels_last)
    ]


def _as_matrix(kernel: Tensor) -> Tensor:
    return kernel.permute(0, 2, 3, 1).flatten(1)
