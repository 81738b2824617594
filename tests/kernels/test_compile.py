"""Builds real GPU binaries, with no GPU, from the launches that layers of the models' sizes make."""

import ast
import os

import pytest
import torch

from robcaps_attack_gradient.step import StepKernel
from robcaps_core.kernel_dispatch import kernels_on_cpu
from tests.routing.layers import Dynamic, Fm, Grid, Inverted, Self, SquashMap, Windowed

triton = pytest.importorskip("triton")
pytestmark = pytest.mark.skipif(os.environ.get("TRITON_INTERPRET") == "1", reason="Triton is set to interpret")

# The least that any supported GPU gives a block: 99 KiB on sm_86 and sm_89, against 163 on sm_80 and 227 on sm_90.
SHARED_MEMORY = 99 * 1024
POINTERS = {torch.float32: "*fp32", torch.bfloat16: "*bf16"}
LAYERS = {
    "deepcaps-first-cell": lambda: SquashMap(32, 4, (14, 14)),
    "deepcaps-3d-routing": lambda: Grid(32, 8, 32, 8, (4, 4)),
    "deepcaps-cifar100": lambda: Dynamic(640, 8, 100, 32).requires_grad_(False),
    "deepcaps-gtsrb-self": lambda: Self(640, 8, 43, 32),
    "shallowcaps-mnist": lambda: Dynamic(1152, 8, 10, 16),
    "shallowcaps-mnist-self": lambda: Self(1152, 8, 10, 16).requires_grad_(False),
    "yaocaps-cifar10": lambda: Inverted(800, 16, 10),
    "yaocaps-cifar100-window": lambda: Windowed(32, 36, 32, (3, 3)),
    "fmcaps-first-layer": lambda: Fm(64, 16, 32),
    "fmcaps-gtsrb": lambda: Fm(16, 16, 43),
}


def passes(layer, dtype):
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
        outputs = layer(*(item.to(dtype).requires_grad_() for item in layer.inputs(2)))
    sum(item.sum() for item in outputs).backward()


def launches_of(work, *inputs):
    """Each launch that `work` makes, as (kernel, types, constants, options). None is run."""
    found = []

    def record(kernel, *arguments, grid, warmup, **keywords):
        options = {name: keywords.pop(name) for name in ("num_warps", "num_stages") if name in keywords}
        given = dict(zip(kernel.arg_names, arguments, strict=False))
        constants = keywords | {name: None for name, value in given.items() if value is None}
        types = {name: "constexpr" if name in constants else type_of(given[name]) for name in kernel.arg_names}
        found.append((kernel, types, constants, options))

    with pytest.MonkeyPatch.context() as patch, kernels_on_cpu():
        patch.setattr(triton.JITFunction, "run", record)
        work(*inputs)
    return found


def type_of(argument):
    return POINTERS[argument.dtype] if isinstance(argument, torch.Tensor) else "i32"


@pytest.fixture(scope="module")
def launches():
    distinct = {}
    for build in LAYERS.values():
        layer = build()
        for dtype in POINTERS:
            distinct |= {repr(launch): launch for launch in launches_of(passes, layer, dtype)}
    for case in StepKernel().cases(torch.float32):
        distinct |= {repr(launch): launch for launch in launches_of(StepKernel().plain, *case)}
    return list(distinct.values())


@pytest.fixture(scope="module", params=[80, 90], ids="sm_{}".format)
def binaries(request, launches, tmp_path_factory):
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    built = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("triton")))
        for kernel, types, constants, options in launches:
            # A real launch finds that torch's buffers are aligned, and vectorises.
            aligned = {(index,): [["tt.divisibility", 16]] for index, kind in enumerate(types.values()) if "*" in kind}
            source = ASTSource(kernel, types, constants, aligned)
            built.append((kernel, triton.compile(source, GPUTarget("cuda", request.param, 32), options)))
    return built


def test_binaries_fit_in_shared_memory_and_use_no_atomics(binaries):
    assert binaries
    for kernel, binary in binaries:
        assert binary.asm["cubin"], kernel
        assert binary.metadata.shared <= SHARED_MEMORY, kernel
        assert "tt.atomic" not in binary.asm["ttir"], kernel


def test_every_jit_function_is_compiled(binaries, pytestconfig):
    written = {
        (file.stem, node.name)
        for folder in ("robcaps_core", "cli", "plugins")
        for file in (pytestconfig.rootpath / folder).rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        if isinstance(node, ast.FunctionDef) and any("triton.jit" in ast.unparse(item) for item in node.decorator_list)
    }
    compiled = {item.fn for kernel, _ in binaries for item in with_callees(kernel)}
    assert written == {(function.__module__.rpartition(".")[2], function.__name__) for function in compiled}


def with_callees(kernel):
    yield kernel
    for name in kernel.fn.__code__.co_names:
        if isinstance(callee := kernel.fn.__globals__.get(name), triton.JITFunction):
            yield from with_callees(callee)
