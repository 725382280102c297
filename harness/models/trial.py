"""The ways in which a real program calls an exported package. Each is judged as an entry, in the sandbox."""

import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

# About 10 ms, which is far longer than it takes to queue a call.
_DELAY_CYCLES = 20_000_000
kernel = importlib.import_module("exported").kernel
_ = kernel.entry


def eager(*data: Any, call: Callable[..., Any] = kernel) -> Any:
    hits, outputs = kernel.hits, call(*data)
    if kernel.hits == hits:
        raise RuntimeError("the package called the reference on a judged case, so the entry was not tried")
    return outputs


def compiled(*data: Any) -> Any:
    # The operator is opaque to every backend, so the one that needs no C++ compiler will do.
    with torch._dynamo.config.patch(recompile_limit=256):
        return eager(*data, call=torch.compile(_call, fullgraph=True, backend="aot_eager"))


def _call(*data: Any) -> Any:
    if not torch.compiler.is_compiling():
        raise RuntimeError("torch.compile is switched off, so the entry was not tried under it")
    return kernel(*data)


def side_stream(*data: Any) -> Any:
    """The default stream is held up, so a kernel that is launched there writes after its output is read."""
    current, side = torch.cuda.current_stream(), torch.cuda.Stream()
    side.wait_stream(current)
    with torch.cuda.stream(torch.cuda.default_stream()):
        torch.cuda._sleep(_DELAY_CYCLES)
    with torch.cuda.stream(side):
        outputs = tree_map(torch.clone, eager(*data))
    current.wait_stream(side)
    return outputs


def cuda_graph(*data: Any) -> Any:
    # Compiling and starting a library cannot be captured, so whichever the graph gets is called first.
    eager(*data)
    kernel.reference(*data)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        outputs = kernel.op(*data)
    # A kernel that escaped the capture has run already, and must not get credit for that.
    for output in tree_leaves(outputs):
        output.zero_()
    graph.replay()
    copies = kernel.structured(tree_map(torch.clone, outputs))
    torch.cuda.synchronize()
    return copies
