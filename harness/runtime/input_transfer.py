"""Inputs of any type, from the judge to the worker: a pickle whose tensors point into the shared buffer.

Whole storages are sent, which keeps strides, offsets and aliasing. The judge never unpickles a worker's data.
"""

import io
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cloudpickle
import torch

from harness.runtime.shared_buffer import ALIGNMENT, SharedBuffer, aligned
from harness.runtime.tensor_trees import is_dense, whole_storage
from harness.runtime.timer_protocol import CONTROL_BYTES
from harness.runtime.torch_internals import toggled

_Move = Callable[[torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class Slot:
    offset: int
    contents: torch.Tensor
    """The judge's own storage, as bytes."""

    @property
    def end(self) -> int:
        return self.offset + self.contents.numel()


@dataclass(frozen=True)
class PackedInputs:
    blob: bytes
    slots: dict[int, Slot]
    """By the address of the judge's storage."""
    end: int

    def write_to(self, memory: torch.Tensor) -> None:
        for slot in self.slots.values():
            memory[slot.offset : slot.end].copy_(slot.contents)

    def fill_gaps(self, memory: torch.Tensor) -> None:
        """With NaNs, so that a read just past an input spoils the answer."""
        for slot in self.slots.values():
            memory[slot.end : aligned(slot.end) + ALIGNMENT].fill_(0xFF)


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle sends lambdas, and classes that the worker cannot import."""

    def __init__(self, file: io.BytesIO, device: torch.device, start: int) -> None:
        super().__init__(file)
        self._device = device
        self.slots: dict[int, Slot] = {}
        self.end = start

    def persistent_id(self, obj: Any) -> Any:
        if not isinstance(obj, torch.Tensor) or obj.device.type != self._device.type or not is_dense(obj):
            return None
        storage = obj.untyped_storage()
        if storage.data_ptr() not in self.slots:
            self.slots[storage.data_ptr()] = Slot(self.end, whole_storage(obj))
            self.end += aligned(storage.nbytes()) + ALIGNMENT
        layout = (obj.storage_offset(), tuple(obj.shape), obj.stride())
        place = (self.slots[storage.data_ptr()].offset, storage.nbytes())
        flags = {"conjugate": obj.is_conj(), "negative": obj.is_neg()}
        is_parameter = isinstance(obj, torch.nn.Parameter)
        # As bytes, or this slow method would be called again for every number in it.
        return pickle.dumps((place, obj.dtype, layout, flags, obj.requires_grad, is_parameter))


class _Unpacker(pickle.Unpickler):
    def __init__(self, blob: bytes, buffer: SharedBuffer, move: _Move) -> None:
        super().__init__(io.BytesIO(blob))
        self._buffer, self._move = buffer, move
        self._storages: dict[tuple[int, int], torch.UntypedStorage] = {}

    def persistent_load(self, pid: Any) -> torch.Tensor:
        place, dtype, layout, flags, requires_grad, is_parameter = pickle.loads(pid)
        if place not in self._storages:
            self._storages[place] = self._move(self._buffer.window(*place)).untyped_storage()
        tensor = torch.empty(0, dtype=dtype, device=self._buffer.device).set_(self._storages[place], *layout)
        tensor = toggled(tensor, **flags)
        if is_parameter:
            return torch.nn.Parameter(tensor, requires_grad)
        return tensor.requires_grad_(requires_grad)


def pack(value: Any, device: torch.device, start: int = CONTROL_BYTES) -> PackedInputs:
    file = io.BytesIO()
    packer = _Packer(file, device, start)
    packer.dump(value)
    return PackedInputs(file.getvalue(), packer.slots, packer.end)


def unpack(blob: bytes, buffer: SharedBuffer, move: _Move = lambda memory: memory) -> Any:
    """`move` is given each storage's bytes, and may put them elsewhere."""
    return _Unpacker(blob, buffer, move).load()
