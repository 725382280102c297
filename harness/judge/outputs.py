"""Reading what a call left in the shared buffer: its output, and its inputs.

The output is rebuilt from raw bytes and the worker's description of them, which may be a lie.
"""

import functools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from harness.core import limits
from harness.core.messages import OutputNode
from harness.core.text import printable
from harness.judge.checking.checker import SampleInput
from harness.judge.checking.elements import Foreign
from harness.judge.rejection import violation
from harness.runtime.input_transfer import PackedInputs
from harness.runtime.output_forms import REFUSALS, named_tuple
from harness.runtime.shared_buffer import SharedBuffer
from harness.runtime.tensor_trees import address_of, tensors_in, viewed_like
from harness.runtime.torch_internals import toggled

# torch.equal makes a mask of this many elements.
_MOST_COMPARED = 1 << 28
CopyBytes = Callable[[int, int], torch.Tensor]
"""Gives the judge's own copy of the shared buffer's bytes from a start to an end."""


class OutputReader:
    def __init__(
        self, buffer: SharedBuffer, start: int, forms: Collection[str] = (), snapshot: CopyBytes | None = None
    ) -> None:
        """Only a sustained run gives a `snapshot`, and only its outputs may lie strided in the buffer."""
        self._buffer, self._start, self._next_free, self._forms = buffer, start, start, forms
        self._in_place = snapshot is not None
        self._contents = snapshot or copying_from(buffer)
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
        """The model's tensors by name, with None for one that the entry lacks. Any form is accepted."""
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
        # A transposed source is split along another axis than its target, so the numbers of pieces multiply.
        self.copies += _most_pieces(size_bytes) * _most_pieces(node.strided_bytes)
        return self._as_formed(
            self._contents(node.offset, self._next_free).view(dtype).view(node.shape), node
        )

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
        """Returns it dense. It is built on the CPU, where a bad index raises an error and harms nothing."""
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


def copying_from(buffer: SharedBuffer) -> CopyBytes:
    return lambda start, end: buffer.bytes[start:end].clone()


def written_inputs(sample: SampleInput, packed: PackedInputs, copy: CopyBytes) -> dict[str, torch.Tensor]:
    """The entry's values for each input that the reference writes to."""
    written = {}
    for name, index in sample.spec.written_inputs.items():
        tensor = tensors_in(sample.data)[index]
        slot = packed.slots[address_of(tensor)]
        written[name] = viewed_like(tensor, copy(slot.offset, slot.end))
    return written


def require_inputs_unchanged(
    buffer: SharedBuffer, sample: SampleInput, packed: PackedInputs, input_names: Sequence[str], where: str
) -> None:
    """The entry may write only to those inputs that the reference writes to."""
    writable = {address_of(tensors_in(sample.data)[index]) for index in sample.spec.written_inputs.values()}
    for address in packed.slots.keys() - writable:
        slot = packed.slots[address]
        if _same_bytes(buffer.bytes[slot.offset : slot.end], slot.contents):
            continue
        names = [
            f"its input {name}"
            for name, item in zip(input_names, sample.data, strict=False)
            if address in map(address_of, tensors_in(item))
        ]
        message = f"The entry changed {names[0] if names else 'an input'} {where}."
        raise violation(
            "input-changed", message, "Write to a new tensor, and check the masks of your stores."
        )


def _same_bytes(ours: torch.Tensor, theirs: torch.Tensor) -> bool:
    if len(ours) and len(ours) % 8 == 0:
        ours, theirs = ours.view(torch.int64), theirs.view(torch.int64)
    return all(map(torch.equal, ours.split(_MOST_COMPARED), theirs.split(_MOST_COMPARED)))
