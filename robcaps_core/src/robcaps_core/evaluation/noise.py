"""Uniform noise for many samples at once, on any device. A generator for each costs more than a GPU's pass."""

import math
from collections.abc import Sequence

import numpy
import torch
from torch import Tensor


def uniform_noise(seed: int, stream: int, indices: Tensor, shape: Sequence[int]) -> Tensor:
    """Values in [-1, 1], as (len(indices), *shape). Each depends only on the seed, stream, index and pixel."""
    words = numpy.random.default_rng([seed, stream]).integers(-(2**31), 2**31, 2 + math.prod(shape), numpy.int32)
    keys = _scrambled(_scrambled(indices.int() ^ int(words[0])) ^ int(words[1]))
    pixels = torch.from_numpy(words[2:]).to(indices.device)
    return _scrambled(keys[:, None] ^ pixels).float().mul_(2.0**-31).view(-1, *shape)


def _scrambled(words: Tensor) -> Tensor:
    """A bijection of 32-bit words, in place. Products carry each bit upwards, and the shift brings it down."""
    words.mul_(0x7FEB352D)
    words ^= (words >> 15).bitwise_and_(0x1FFFF)
    return words.mul_(0x2C1B3C6D)
