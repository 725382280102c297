"""The judge's own copy of an output, rebuilt from raw bytes and a description that may lie."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from harness.judge.rejection import violation
from harness.runtime.shared_buffer import SharedBuffer
from harness.schema import limits
from harness.schema.messages import OutputNode
from harness.schema.text import printable


@dataclass(frozen=True)
class Foreign:
    """Stands for something that is not a plain tensor, container or number."""

    description: str


class OutputReader:
    def __init__(self, buffer: SharedBuffer, start: int) -> None:
        self._buffer, self._next_free = buffer, start
        self._nodes = 0
        self.copies = 0
        """How many copy kernels the worker may have needed. torch splits a strided copy at 2 GiB."""

    def read(self, node: OutputNode, depth: int = 0) -> Any:
        self._nodes += 1
        self._require(depth <= limits.OUTPUT_DEPTH + 1 and self._nodes <= 2 * limits.OUTPUT_NODES)
        if node.kind == "tensor":
            return self._read_tensor(node)
        if node.kind == "scalar":
            self._require(node.value is None or type(node.value) in (bool, int, float))
            return node.value
        if node.kind == "other":
            return Foreign(printable(node.name)[:200])
        children = [self.read(child, depth + 1) for child in node.children]
        if node.kind == "dict":
            self._require(len(node.keys) == len(children))
            return dict(zip(node.keys, children, strict=True))
        if node.kind == "list":
            return children
        named: Any = getattr(torch.return_types, node.name, None)
        return named(children) if getattr(named, "n_fields", None) == len(children) else tuple(children)

    def _read_tensor(self, node: OutputNode) -> Any:
        dtype: Any = vars(torch).get(node.name)
        self._require(isinstance(dtype, torch.dtype) and len(node.shape) <= 64)
        self._require(all(size >= 0 for size in node.shape) and math.prod(filter(None, node.shape)) < 2**60)
        if node.offset is None:
            return Foreign(f"a {node.name} tensor of shape {list(node.shape)}, far larger than the answer")
        size_bytes = math.prod(node.shape) * dtype.itemsize
        self._require(self._next_free <= node.offset <= self._buffer.size_bytes - size_bytes)
        self._next_free = node.offset + size_bytes
        if size_bytes == 0:
            return torch.empty(node.shape, dtype=dtype, device=self._buffer.device)
        self.copies += 1 + (size_bytes >> 29 if size_bytes >= 2**30 else 0)
        return self._buffer.bytes[node.offset : self._next_free].clone().view(dtype).view(node.shape)

    @staticmethod
    def _require(condition: bool) -> None:
        if not condition:
            raise violation(
                "tampering", "The worker described an output that the harness could not have written."
            )
