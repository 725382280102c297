"""Placing a call's tensors between unmapped pages, in poisoned memory. runtime/guard_allocator.c says how."""

import contextlib
import ctypes
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from harness.core.messages import Guarding, GuardReport
from harness.runtime import cuda_driver, torch_internals
from harness.runtime.tensor_trees import is_dense, viewed_like, whole_storage
from harness.worker import linkage
from harness.worker.linkage import address_of_function

KERNEL_PREFIX = "kh_guard_"
AFTER_A_GRAPH = (
    "The entry captures a CUDA graph. From then on, only its inputs were checked for accesses outside them."
)
_MOST_NAMED = 2048
# An input or a weight above this share of the card is not copied into guarded memory, as it might not fit.
_LARGEST_SHARE_MOVED = 0.25
_started: list["MemoryGuard"] = []


def ordinary_memory() -> contextlib.AbstractContextManager[None]:
    """Tensors made in here are not guarded. That is for a model's weights, which timed calls use too."""
    return _started[0].switched(on=False) if _started else contextlib.nullcontext()


def stop_for_a_graph() -> None:
    """A CUDA graph keeps the addresses that it was captured with, and needs torch's own allocator."""
    for guard in _started:
        guard.has_seen_a_graph = True
        guard._switch(on=False)


class MemoryGuard:
    def __init__(self, library: str, own_folders: Collection[Path]) -> None:
        """`own_folders` hold the entry's extensions, whose own calls of cudaMalloc are guarded too."""
        self._own_folders, self._libraries_seen = own_folders, 0
        self.has_seen_a_graph = False
        self._names: dict[int, str] = {}
        self._moved: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._largest_moved = _LARGEST_SHARE_MOVED * torch.cuda.get_device_properties(0).total_memory
        self._report, report_address = cuda_driver.mapped_host_words(2)
        ptx = Path(cuda_driver.__file__).with_name("guard_kernels.ptx").read_text()
        kernels = cuda_driver.Module(ptx)
        fill, scan, self._copy = (kernels.kernel(KERNEL_PREFIX + it) for it in ("fill", "scan", "copy"))

        ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
        self._library = ctypes.CDLL(library)
        self._is_on = ctypes.c_int.in_dll(self._library, "guard_is_on")
        torchs = [it for it in linkage.library_regions() if it.path.endswith("/libc10_cuda.so")]
        runtime = ctypes.CDLL(torchs[0].path)
        self._ordinary = runtime.cudaMalloc, runtime.cudaFree
        self._call(
            "guard_start", fill.function, scan.function, ctypes.c_uint64(report_address), *self._ordinary
        )
        self._take_over(torchs)
        _started.append(self)

    def _take_over(self, torchs: list[linkage.Region]) -> None:
        """Sends torch's calls of cudaMalloc to the guard. Without its cache, torch asks for exact sizes."""
        # The linker resolves cudaMalloc on its first call, and only then is there an address to replace.
        torch.cuda.memory.caching_allocator_enable(False)
        torch.empty(1, device="cuda")
        self._redirect(torchs, self._library.guard_free)
        with self.placing(Guarding()):
            probe = torch.empty(1, device="cuda")
            if self._number_of(probe) < 0:
                raise RuntimeError(f"torch {torch.__version__} does not allocate through the memory guard")

    def _redirect(self, regions: Collection[linkage.Region], free: Any) -> None:
        ordinary, ours = (
            map(address_of_function, it) for it in (self._ordinary, (self._library.guard_malloc, free))
        )
        linkage.redirect(regions, dict(zip(ordinary, ours, strict=True)))

    @contextlib.contextmanager
    def placing(self, guarding: Guarding) -> Iterator[None]:
        """Tensors that are made in here are guarded for as long as they live."""
        if (loaded := self._library.guard_libraries_loaded()) != self._libraries_seen:
            self._redirect(linkage.built_in(self._own_folders), self._library.guard_wait_and_free)
        self._libraries_seen, self._names = loaded, {}
        self._call("guard_begin", guarding.at_end, *guarding.unmapped_edges)
        self._report[:] = 0, 0
        self._switch(on=not self.has_seen_a_graph)
        try:
            yield
        finally:
            self._switch(on=False)
            self._moved = []

    @contextlib.contextmanager
    def switched(self, *, on: bool) -> Iterator[None]:
        before = bool(self._is_on.value)
        self._switch(on=on)
        try:
            yield
        finally:
            self._switch(on=before)

    def _switch(self, *, on: bool) -> None:
        self._is_on.value = on
        torch.cuda.memory.caching_allocator_enable(not on)

    def moved(self, memory: torch.Tensor) -> torch.Tensor:
        """A guarded copy of these bytes, which `copy_back` returns to their place."""
        if not 0 < len(memory) <= self._largest_moved or memory.data_ptr() % 16:
            return memory
        with self.switched(on=True), torch_internals.without_modes():
            guarded = torch.empty(len(memory), dtype=torch.uint8, device=memory.device)
        self._copy_bytes(guarded, memory)
        self._moved.append((memory, guarded))
        return guarded

    def copy_back(self) -> None:
        for memory, guarded in self._moved:
            self._copy_bytes(memory, guarded)

    def _copy_bytes(self, target: torch.Tensor, source: torch.Tensor) -> None:
        # The call may have resized a tensor's storage.
        size_bytes = min(it.untyped_storage().nbytes() for it in (target, source))
        self._copy.launch(target.data_ptr(), source.data_ptr(), size_bytes, blocks=1024, threads=256)

    @contextlib.contextmanager
    def holding(self, weights: Mapping[str, torch.Tensor]) -> Iterator[None]:
        """Guards the weights for one call only, so that timed calls find them in ordinary memory."""
        copies: dict[int, torch.Tensor] = {}
        swaps = []
        for name, weight in {} if self.has_seen_a_graph else weights.items():
            is_plain = type(weight) in (torch.Tensor, torch.nn.Parameter) and is_dense(weight)
            if is_plain and weight.is_cuda and self._number_of(weight) < 0:
                home, address = weight.data, weight.untyped_storage().data_ptr()
                if address not in copies:
                    copies[address] = self.moved(whole_storage(weight))
                weight.data = viewed_like(weight, copies[address])
                swaps.append((weight, home, weight.data_ptr()))
            self.name(weight, f"the weight {name}")
        try:
            yield
        finally:
            for weight, home, address in swaps:
                if weight.data_ptr() == address and not self.has_seen_a_graph:
                    weight.data = home

    def name_inputs(self, data: Any, names: Sequence[str]) -> None:
        for index, item in enumerate(data if isinstance(data, tuple | list) else [data]):
            self.name(item, f"the input {names[index] if index < len(names) else index}")

    def name(self, value: Any, name: str) -> None:
        for leaf in torch_internals.tree_leaves(value):
            if type(leaf) in (torch.Tensor, torch.nn.Parameter) and is_dense(leaf):
                self._names.setdefault(self._number_of(leaf), name)

    def _number_of(self, tensor: torch.Tensor) -> int:
        return int(self._library.guard_number(ctypes.c_uint64(tensor.untyped_storage().data_ptr())))

    def written_edge(self) -> int | None:
        """Waits for the GPU. Returns the number of a tensor's edge that has been written past, if any."""
        self._call("guard_sweep", True)
        return self._report[0] - 1 if self._report[0] else None

    def report(self, *, with_names: bool) -> GuardReport:
        edge = self.written_edge()
        count = min(ctypes.c_int.in_dll(self._library, "guard_count").value, _MOST_NAMED)
        sizes = (ctypes.c_uint64 * count).in_dll(self._library, "guard_sizes")
        names = (
            f"{self._names.get(number, 'a scratch tensor')} ({size_bytes:,} bytes)"
            for number, size_bytes in enumerate(sizes if with_names or edge is not None else ())
        )
        return GuardReport(tuple(names), edge, wrote_to_padding=bool(self._report[1]))

    def release(self, *, everything: bool) -> None:
        """Gives the spare mappings back to the card: always, or only if they are large."""
        self._call("guard_release", everything)

    def _call(self, function: str, *arguments: Any) -> None:
        cuda_driver.check(getattr(self._library, function)(*arguments), function)
