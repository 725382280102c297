"""The judge's own copy of an output, rebuilt from raw bytes and a description that may lie."""

import functools
import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import torch

from harness.judge.rejection import violation
from harness.runtime.output_forms import REFUSALS, named_tuple
from harness.runtime.shared_buffer import SharedBuffer
from harness.runtime.torch_internals import toggled
from harness.schema import limits
from harness.schema.messages import OutputNode
from harness.schema.text import printable


@dataclass(frozen=True)
class Foreign:
    """Stands for something that is not a plain tensor, container or number."""

    description: str


class OutputReader:
    _in_place = False

    def __init__(self, buffer: SharedBuffer, start: int, forms: Collection[str] = ()) -> None:
        self._buffer, self._start, self._next_free, self._forms = buffer, start, start, forms
        self._nodes = 0
        self.copies = 0
        """How many copy kernels the worker may have needed."""

    def read(self, node: OutputNode, depth: int = 0) -> Any:
        self._nodes += 1
        self._require(depth <= limits.OUTPUT_DEPTH + 1 and self._nodes <= 2 * limits.OUTPUT_NODES)
        if node.kind in ("tensor", "sparse"):
            self._require(
                REFUSALS.keys() >= set(node.forms) and (node.kind == "sparse") == ("sparse" in node.forms)
            )
            tensor = self._read_tensor(node) if node.kind == "tensor" else self._read_sparse(node)
            refused = [REFUSALS[form] for form in node.forms if form not in self._forms]
            return Foreign(refused[0]) if refused else tensor
        if node.kind == "scalar":
            self._require(node.value is None or type(node.value) in (bool, int, float, str))
            return node.value
        if node.kind == "other":
            return Foreign(printable(node.name)[:200])
        children = [self.read(child, depth + 1) for child in node.children]
        if node.kind == "dict":
            self._require(len(node.keys) == len(children))
            return dict(zip(node.keys, children, strict=True))
        if node.kind == "list":
            return children
        if node.keys:
            self._require(len(node.keys) == len(children))
            return named_tuple(node.keys, children)
        named: Any = getattr(torch.return_types, node.name, None)
        return named(children) if getattr(named, "n_fields", None) == len(children) else tuple(children)

    def read_state(self, node: OutputNode | None, names: Collection[str]) -> dict[str, Any]:
        """None for a tensor that the entry does not have. Its model may keep one in any form."""
        self._forms = REFUSALS
        state = self.read(node) if node and names else {}
        self._require(isinstance(state, dict))
        return {name: state.get(name) for name in names}

    @property
    def bytes_read(self) -> int:
        return self._next_free - self._start

    def _read_tensor(self, node: OutputNode) -> Any:
        dtype: Any = vars(torch).get(node.name)
        self._require(isinstance(dtype, torch.dtype) and len(node.shape) <= 64)
        self._require(all(size >= 0 for size in node.shape) and math.prod(filter(None, node.shape)) < 2**60)
        if node.offset is None:
            return Foreign(f"a {node.name} tensor of shape {list(node.shape)}, far larger than the answer")
        if node.strides is not None:
            return self._as_formed(self._read_in_place(node, dtype), node)
        size_bytes = math.prod(node.shape) * dtype.itemsize
        self._require(self._next_free <= node.offset <= self._buffer.size_bytes - size_bytes)
        self._next_free = node.offset + size_bytes
        if size_bytes == 0:
            return torch.empty(node.shape, dtype=dtype, device=self._buffer.device)
        # A transposed source is cut along another axis than its target, so the cuts multiply.
        self.copies += _most_pieces(size_bytes) * _most_pieces(node.strided_bytes)
        return self._as_formed(
            self._contents(node.offset, self._next_free).view(dtype).view(node.shape), node
        )

    def _contents(self, start: int, end: int) -> torch.Tensor:
        return self._buffer.bytes[start:end].clone()

    def _read_in_place(self, node: OutputNode, dtype: torch.dtype) -> torch.Tensor:
        assert node.offset is not None and node.strides is not None
        self._require(self._in_place and len(node.strides) == len(node.shape))
        self._require(0 < math.prod(node.shape) <= self._buffer.size_bytes)
        self._require(all(0 <= stride <= self._buffer.size_bytes for stride in node.strides))
        last = sum((size - 1) * stride for size, stride in zip(node.shape, node.strides, strict=True))
        end = node.offset + (last + 1) * dtype.itemsize
        self._require(self._start <= node.offset and end <= self._buffer.size_bytes)
        return self._contents(node.offset, end).view(dtype).as_strided(node.shape, node.strides)

    def _as_formed(self, tensor: torch.Tensor, node: OutputNode) -> torch.Tensor:
        conjugate, negative, host = (
            form in node.forms and form in self._forms for form in ("conjugate", "negative", "host")
        )
        tensor = toggled(tensor, conjugate=conjugate, negative=negative).resolve_conj().resolve_neg()
        return tensor.cpu() if host else tensor

    def _read_sparse(self, node: OutputNode) -> Any:
        """As a dense tensor. It is built on the host, where a bad index raises an error and harms nothing."""
        layout: Any = vars(torch).get(node.name)
        self._require(isinstance(layout, torch.layout) and len(node.children) in (2, 3))
        parts = [self._read_tensor(child) for child in node.children]
        if foreign := [part for part in parts if isinstance(part, Foreign)]:
            return foreign[0]
        if "sparse" not in self._forms or math.prod(node.shape) > self._buffer.size_bytes:
            return Foreign(f"a sparse tensor of shape {list(node.shape)}")
        build: Any = torch.sparse_coo_tensor
        if layout != torch.sparse_coo:
            build = functools.partial(torch.sparse_compressed_tensor, layout=layout)
        try:
            dense = build(*(part.cpu() for part in parts), node.shape, check_invariants=True).to_dense()
        except (RuntimeError, TypeError, ValueError) as error:
            return Foreign(f"a malformed sparse tensor ({printable(str(error))[:200]})")
        return dense if "host" in node.forms else dense.to(self._buffer.device)

    @staticmethod
    def _require(condition: bool) -> None:
        if not condition:
            raise violation(
                "tampering", "The worker described an output that the harness could not have written."
            )


def _most_pieces(span_bytes: int) -> int:
    """torch halves a strided copy until each side of each piece lies within 2 GiB."""
    return 1 + (span_bytes >> 29 if span_bytes >= 2**30 else 0)
