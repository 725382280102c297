"""Copying an entry's output to the shared buffer as raw bytes, with a description of its structure."""

from typing import Any

import torch

from harness.runtime import torch_internals
from harness.runtime.shared_buffer import SharedBuffer, aligned
from harness.schema import limits
from harness.schema.messages import OutputNode


class OutputWriter:
    """Calls no method that the output's own class could define, so nothing can be computed late."""

    def __init__(self, buffer: SharedBuffer, offset: int) -> None:
        self._buffer, self._offset = buffer, offset
        self._nodes = 0

    def write(self, output: Any) -> OutputNode:
        with torch_internals.without_modes():
            return self._write(output, 0)

    def _write(self, value: Any, depth: int) -> OutputNode:
        self._nodes += 1
        kind = type(value)
        if depth > limits.OUTPUT_DEPTH:
            return OutputNode("other", f"a structure more than {limits.OUTPUT_DEPTH} levels deep")
        if kind in (torch.Tensor, torch.nn.Parameter):
            return self._write_tensor(value)
        if value is None or kind in (bool, int, float):
            return OutputNode("scalar", value=value)
        for container in (tuple, list, dict):
            if issubclass(kind, container):
                return self._write_container(value, container, depth)
        suffix = ", a subclass of Tensor (return a plain one)" if issubclass(kind, torch.Tensor) else ""
        return OutputNode("other", f"a {kind.__name__}{suffix}")

    def _write_container(self, value: Any, container: Any, depth: int) -> OutputNode:
        if self._nodes + container.__len__(value) > limits.OUTPUT_NODES:
            return OutputNode("other", f"a structure of more than {limits.OUTPUT_NODES} items")
        items = dict.values(value) if container is dict else container.__iter__(value)
        children = tuple(self._write(item, depth + 1) for item in items)
        keys = tuple(map(str, dict.keys(value))) if container is dict else ()
        return OutputNode(container.__name__, type(value).__name__, children=children, keys=keys)

    def _write_tensor(self, tensor: torch.Tensor) -> OutputNode:
        if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
            return OutputNode("other", "a sparse, nested or quantized tensor")
        if tensor.is_neg() or tensor.is_conj():
            return OutputNode(
                "other", "a lazily negated or conjugated view (call resolve_neg or resolve_conj)"
            )
        if tensor.device.type != self._buffer.device.type:
            return OutputNode("other", f"a tensor on {tensor.device.type}, not on {self._buffer.device.type}")
        dtype, shape = str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape)
        start, end = self._offset, self._offset + tensor.nbytes
        if end > self._buffer.size_bytes:
            return OutputNode("tensor", dtype, shape)
        if end > start:
            torch_internals.copy_into(self._buffer.bytes[start:end].view(tensor.dtype).view(shape), tensor)
        self._offset = aligned(end)
        return OutputNode("tensor", dtype, shape, start)
