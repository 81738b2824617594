"""Replaying a model's forward and backward pass as CUDA graphs, since a GPU waits on launches for most of a pass."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

Outputs = tuple[Tensor, Tensor]  # the scores, and what the objective follows
Forward = Callable[[Tensor], Outputs]

_PASSES_BEFORE_CAPTURE = 8  # a capture, with its warm-up and its check, costs about this many


class Replayed:
    """Stands in for `forward`, one backward pass for each call. A model that cannot be captured runs as it is.

    Each batch size has graphs of its own.
    """

    def __init__(self, forward: Forward) -> None:
        self._forward = forward
        self._calls: Counter[int] = Counter()
        self._graphs: dict[int, Forward] = {}
        self._place: tuple[torch.cuda.Stream, Any] | None = None
        self.works = True

    def __call__(self, images: Tensor) -> Outputs:
        size = len(images)
        self._calls[size] += 1
        if not self.works or self._calls[size] <= _PASSES_BEFORE_CAPTURE:
            return self._forward(images)
        if size not in self._graphs and not self._adopt(images):
            return self._forward(images)
        # The next replay overwrites a graph's outputs and its gradient.
        inputs = images.view_as(images)
        inputs.register_hook(torch.clone)
        scores, followed = (output.clone() for output in self._graphs[size](inputs))
        return scores, followed

    def _adopt(self, images: Tensor) -> bool:
        """Capture on other images, and keep the graph only if it then gives these ones' scores and gradients."""
        try:
            with _refusing_host_syncs(images.device):
                expected = _with_gradient(self._forward, images)
            graph = self._capture((1 - images).detach().requires_grad_())
            found = _with_gradient(graph, images)
            self.works = all((a - b).norm() <= 0.05 * b.norm() for a, b in zip(found, expected, strict=True))
        except RuntimeError:
            self.works = False
        if self.works:
            self._graphs[len(images)] = graph
        else:
            self._graphs.clear()
        return self.works

    def _capture(self, example: Tensor) -> Forward:
        # A failed capture does not give the caller's stream back by itself.
        with torch.cuda.device(example.device), torch.cuda.stream(torch.cuda.current_stream(example.device)):
            # No two passes overlap, so every size works in the same memory, which takes one stream and one pool.
            self._place = self._place or (self._warm_stream(example), torch.cuda.graph_pool_handle())
            if len(example) > max(self._graphs, default=0):  # the pool must grow, and a capture can free nothing
                torch.cuda.empty_cache()
            return _Captured(self._forward, example, *self._place)

    def _warm_stream(self, example: Tensor) -> torch.cuda.Stream:
        """Libraries set themselves up for each stream, and may not do so during a capture."""
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            _with_gradient(self._forward, example)
        return stream


class _Captured:
    """`make_graphed_callables` would take a new stream for each size, and hold its graphs until a collection."""

    def __init__(self, forward: Forward, example: Tensor, stream: torch.cuda.Stream, pool: Any) -> None:
        self.inputs, self.forward, self.backward = example, torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            with _capturing(self.forward, pool):
                scores, followed = forward(example)
            self.incoming = torch.empty_like(followed)
            with _capturing(self.backward, pool):
                (self.gradient,) = torch.autograd.grad(followed, example, self.incoming)
        self.outputs = scores.detach(), followed.detach()

    def __call__(self, images: Tensor) -> Outputs:
        return _Replay.apply(images, self)


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph, pool: Any) -> Iterator[None]:
    """`torch.cuda.graph` would hand all cached memory back each time, which takes longer than a capture."""
    graph.capture_begin(pool, capture_error_mode="thread_local")
    try:
        yield
    finally:
        graph.capture_end()


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, graphs: _Captured) -> tuple[Tensor, ...]:
        ctx.graphs = graphs
        graphs.inputs.copy_(images)
        graphs.forward.replay()
        return tuple(output.detach() for output in graphs.outputs)

    @staticmethod
    def backward(ctx: Any, _: Tensor, incoming: Tensor) -> tuple[Tensor, None]:
        ctx.graphs.incoming.copy_(incoming)
        ctx.graphs.backward.replay()
        return ctx.graphs.gradient.detach(), None


def _with_gradient(forward: Forward, images: Tensor) -> list[Tensor]:
    images = images.detach().requires_grad_()
    scores, followed = forward(images)
    (gradient,) = torch.autograd.grad(followed.amax(1).sum(), images)
    return [scores.detach().clone(), gradient.clone()]


@contextmanager
def _refusing_host_syncs(device: torch.device) -> Iterator[None]:
    """A sync would break a capture half-way, so it is made an ordinary error beforehand."""
    if device.type != "cuda":
        yield
        return
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(mode)
