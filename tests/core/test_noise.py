"""Random starts under L∞, against what independent uniform draws would give."""

import pytest
import torch

from robcaps_core.evaluation.noise import uniform_noise

COUNT, SHAPE = 600, (3, 20, 20)


def drawn(seed=0, stream=0):
    return uniform_noise(seed, stream, torch.arange(COUNT), SHAPE).flatten(1).double()


@pytest.mark.parametrize("seed", [0, 1, 2**32 - 1])
def test_values_are_uniform(seed):
    values = drawn(seed).flatten().sort().values
    kolmogorov = (values - torch.linspace(-1, 1, len(values))).abs().max() / 2 * len(values) ** 0.5
    assert values.abs().max() <= 1
    assert kolmogorov < 1.95  # p = 0.001


@pytest.mark.parametrize("axis", [0, 1], ids=["samples", "pixels"])
def test_no_two_are_correlated(axis):
    values = drawn().movedim(axis, 0)
    scores = torch.corrcoef(values).fill_diagonal_(0) * values.shape[1] ** 0.5
    assert scores.abs().max() < 6
    assert 0.98 < scores.std() < 1.02


@pytest.mark.parametrize("other", [{"seed": 1}, {"stream": 1}])
def test_seeds_and_streams_are_unrelated(other):
    assert torch.corrcoef(torch.stack([drawn().flatten(), drawn(**other).flatten()]))[0, 1].abs() < 0.005


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_sample_gets_the_same_values_in_any_batch_and_on_any_device(device):
    indices = torch.tensor([599, 3, 3], device=device)
    assert torch.equal(uniform_noise(0, 0, indices, SHAPE).flatten(1).cpu().double(), drawn()[indices.cpu()])
