"""Cheaper passes through any frozen model, with no compiler and no change to its modules."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from robcaps_core.evaluation.packed_convolution import PackedConvolution, is_worth_packing
from robcaps_core.precision import MixedPrecision, is_frozen

# The weight and bias that replace each convolution's, by its weight's id, and the ids of the folded norms' means.
Folds = tuple[dict[int, tuple[Tensor, Tensor]], set[int]]

_READS = {"__bool__", "__int__", "__float__", "__index__", "__array__", "item", "tolist", "numpy", "nonzero", "unique"}


class Survey(TorchFunctionMode):
    """Watches one forward pass, to learn its size and which batch norms can join the convolution before them."""

    def __init__(self) -> None:
        super().__init__()
        self.values, self._may_branch = 0, False
        self._uses: Counter[int] = Counter()
        self._seen: list[Tensor] = []  # held, so that no two of them share an id
        self._convolutions: dict[int, Sequence[Any]] = {}
        self._pairs: list[tuple[Sequence[Any], Sequence[Any], dict[str, Any]]] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs := kwargs or {}))
        name, given = getattr(func, "__name__", ""), _tensors_in([*args, *kwargs.values()])
        self._may_branch |= name in _READS or (name == "__getitem__" and given[-1].dtype == torch.bool)
        if made := _tensors_in([result]):
            self._seen += made + given
            self._uses.update(map(id, given))
            self.values += made[0].numel()
        if func is functional.conv2d and len(args) > 2 and is_frozen(args[1]) and is_frozen(args[2]):
            self._convolutions[id(result)] = args
        if func is functional.batch_norm and id(args[0]) in self._convolutions and not kwargs["training"]:
            self._pairs.append((self._convolutions[id(args[0])], args, kwargs))
        return result

    def folds(self) -> Folds:
        """There are none where the pass reads values, since other images may then take another way."""
        layers: dict[int, tuple[Tensor, Tensor]] = {}
        norms = set()
        for (_, weight, bias, *_), (features, mean, variance), norm in [] if self._may_branch else self._pairs:
            if all(self._uses[id(tensor)] == 1 for tensor in (weight, features, mean)):
                layers[id(weight)] = nn.utils.fuse_conv_bn_weights(
                    weight, bias, mean, variance, norm["eps"], norm["weight"], norm["bias"]
                )
                norms.add(id(mean))
        return layers, norms


def _tensors_in(items: Sequence[Any]) -> list[Tensor]:
    flat = [part for item in items for part in (item if isinstance(item, tuple | list) else [item])]
    return [item for item in flat if isinstance(item, Tensor)]


class FrozenLayers(MixedPrecision):
    """Also folds the surveyed batch norms away, and packs each large convolution's weight once."""

    def __init__(self, device: torch.device, folds: Folds, channels_last: bool, *, lowers: bool) -> None:
        super().__init__(device, channels_last=channels_last, lowers=lowers)
        self._folded_layers, self._folded_norms = folds
        self._packed: dict[object, PackedConvolution] = {}
        self.lowered = functools.partial(FrozenLayers, device, folds, channels_last, lowers=True)

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is functional.batch_norm and id(args[1]) in self._folded_norms:
            return args[0]
        if func is functional.conv2d and len(args) > 2 and id(args[1]) in self._folded_layers:
            args = (args[0], *self._folded_layers[id(args[1])], *args[3:])
        return super().__torch_function__(func, types, args, kwargs)

    def _layer(
        self, func: Callable[..., Any], dtype: torch.dtype, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Tensor:
        if func is not functional.conv2d or kwargs or not self._channels_last or not is_worth_packing(dtype, *args):
            return super()._layer(func, dtype, args, kwargs)
        inputs, weight, bias, *geometry = args
        key = (id(weight), id(bias), inputs.shape[1:], repr(geometry))
        if key not in self._packed:
            self._packed[key] = PackedConvolution(dtype, inputs.shape, weight, bias, *geometry)
        return self._packed[key](inputs)
