"""Using a caller's model without leaving a trace on it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn

from robcaps_core.models.wrapper import Wrapper


@contextmanager
def borrowed(model: nn.Module, device: torch.device) -> Iterator[None]:
    """Inside the block the model is frozen, in float32, in evaluation mode and on `device`.

    Its tensors are swapped for stand-ins and never written to. A deep copy would be simpler, but closures and
    compiled forwards would still reach the original, and some models cannot be copied.
    """
    with ExitStack() as undo:
        undo.enter_context(torch.inference_mode(False))
        stand_ins: dict[int, Tensor] = {}
        for module in model.modules():
            # A layer may note something about its stand-ins, such as having merged them. A wrapper's notes stay true.
            if not isinstance(module, Wrapper):
                undo.callback(_put_back, vars(module), dict(vars(module)))
            if hasattr(module, "training"):  # a frozen script has no mode
                undo.callback(setattr, module, "training", module.training)
            tables: list[Any] = [module._parameters, module._buffers]
            for table in tables:
                for name, tensor in list(table.items()):
                    if tensor is not None:
                        if id(tensor) not in stand_ins:
                            stand_ins[id(tensor)] = _stand_in(tensor, device)
                        undo.callback(table.__setitem__, name, tensor)
                        table[name] = stand_ins[id(tensor)]
        with suppress(NotImplementedError):  # an exported program has its mode built in
            model.eval()
        yield


def _put_back(attributes: dict[str, Any], before: dict[str, Any]) -> None:
    attributes.clear()
    attributes.update(before)


def _stand_in(tensor: Tensor, device: torch.device) -> Tensor:
    # Always a copy: a forward pass may update a buffer, and some clip their weights.
    moved = tensor.detach().to(device, torch.float32 if tensor.is_floating_point() else tensor.dtype, copy=True)
    return nn.Parameter(moved, requires_grad=False) if isinstance(tensor, nn.Parameter) else moved
