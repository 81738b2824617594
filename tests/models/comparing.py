"""Comparing a module with its float64 oracle."""

import torch
from torch import nn


def unsettled(module):
    """The module in float64 and evaluation mode, with no norm or bias left at a value that hides a mistake."""
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.running_mean.normal_(std=0.1)
            layer.running_var.uniform_(0.8, 1.6)
    with torch.no_grad():
        for weight in module.parameters():
            if weight.min() == weight.max():
                weight.add_(torch.randn_like(weight), alpha=0.1)
    return module.double().eval()


def assert_same_with_gradients(found, wanted, sources, tolerance=1e-8):
    """Compare two outputs, and their gradients for each source, relative to each tensor's largest entry."""
    direction = torch.randn_like(wanted)
    ours, theirs = (
        (output, *torch.autograd.grad(output, sources, direction, retain_graph=True, materialize_grads=True))
        for output in (found, wanted)
    )
    assert theirs[1].abs().max() > 0
    for one, other in zip(ours, theirs, strict=True):
        torch.testing.assert_close(one, other, rtol=0, atol=tolerance * other.abs().max().item() + 1e-14)
