"""Memory that the judge and one worker both map: on the GPU, or a sealed memory file on the CPU."""

import fcntl
import mmap
import os
from types import SimpleNamespace

import torch

from harness.runtime.cuda_driver import SharedAllocation

ALIGNMENT = 512


def aligned(size_bytes: int, alignment: int = ALIGNMENT) -> int:
    return -(-size_bytes // alignment) * alignment


class SharedBuffer:
    def __init__(self, device: torch.device, size_bytes: int, fd: int | None = None) -> None:
        """Creates the memory, or maps the one that `fd` stands for."""
        self.device = device
        self.size_bytes = aligned(size_bytes, SharedAllocation.GRANULARITY)
        self._allocation = SharedAllocation(self.size_bytes, fd) if device.type == "cuda" else None
        if self._allocation:
            self.fd = self._allocation.fd
        else:
            self.fd = _sealed_file(self.size_bytes) if fd is None else fd
            self._memory = mmap.mmap(self.fd, self.size_bytes)
        self.bytes = self.window(0, self.size_bytes)

    def window(self, offset: int, size_bytes: int) -> torch.Tensor:
        """A uint8 tensor over part of the buffer, with a storage of its own, as a newly allocated one has."""
        if size_bytes == 0:
            return torch.empty(0, dtype=torch.uint8, device=self.device)
        if self._allocation is None:
            return torch.frombuffer(self._memory, dtype=torch.uint8, count=size_bytes, offset=offset)
        address = self._allocation.address + offset
        interface = {"shape": (size_bytes,), "typestr": "|u1", "data": (address, False), "version": 2}
        return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device=self.device)

    def close(self) -> None:
        """On a GPU, tensors that point into the buffer must not be used afterwards."""
        try:
            if self._allocation:
                self._allocation.unmap()
        finally:
            os.close(self.fd)


def _sealed_file(size_bytes: int) -> int:
    fd = os.memfd_create("kh-shared", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    os.ftruncate(fd, size_bytes)
    # A worker that shrank the file would crash the judge with SIGBUS.
    fcntl.fcntl(fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL)
    return fd
