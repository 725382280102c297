"""Making torch.cuda and tensors look like a GPU's to the entry's own code. Libraries still see the CPU."""

import contextlib
from collections.abc import Callable, Iterator
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from harness.runtime.cuda_on_cpu import called_by_entry, cuda_on_cpu
from harness.schema.compilation import Architecture
from harness.worker.compiling.ledger import Ledger

GPU = torch.device("cuda:0")
_TENSOR_ANSWERS = {"device": GPU, "is_cuda": True, "is_cpu": False}


def _answer(value: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


class _Idle(contextlib.nullcontext[None]):
    """A stream, an event or a device guard, with nothing to wait for."""

    cuda_stream, device = 0, GPU
    synchronize = wait_stream = wait_event = record = wait = _answer(None)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def record_event(self, event: Any = None) -> "_Idle":
        return self


class _OnTheGpu(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name == "__get__" and called_by_entry() and func.__self__.__name__ in _TENSOR_ANSWERS:
            return _TENSOR_ANSWERS[func.__self__.__name__]
        # torch reads an integer device, as in `device=0`, as a GPU's index.
        if kwargs and type(kwargs.get("device")) is int:
            kwargs = {**kwargs, "device": GPU}
        if name == "to":
            args = tuple(GPU if type(argument) is int else argument for argument in args)
        return None if name == "record_stream" else func(*args, **(kwargs or {}))


@contextlib.contextmanager
def tensors_on_gpu() -> Iterator[None]:
    with cuda_on_cpu(), _OnTheGpu():
        yield


def install(ledger: Ledger) -> None:
    answers = _cuda_answers(ledger.target)

    class Pretending(ModuleType):
        def __getattribute__(self, name: str) -> Any:
            if name in answers and called_by_entry():
                return answers[name]
            return super().__getattribute__(name)

    def leave_uncompiled(model: Any = None, **options: Any) -> Any:
        ledger.warn("not-compiled", "What torch.compile generates is compiled only on a GPU.")
        return leave_uncompiled if model is None else model

    torch.cuda.__class__ = Pretending
    vars(torch)["compile"] = leave_uncompiled
    vars(torch._C)["_cuda_getCurrentRawStream"] = _answer(0)


def _cuda_answers(target: Architecture) -> dict[str, Any]:
    properties = SimpleNamespace(
        name=target.typical_gpu,
        major=target.capability[0],
        minor=target.capability[1],
        multi_processor_count=target.sm_count,
        shared_memory_per_block=48 << 10,
        shared_memory_per_block_optin=target.shared_bytes,
        shared_memory_per_multiprocessor=target.shared_bytes + 1024,
        regs_per_multiprocessor=65536,
        max_threads_per_block=1024,
        max_threads_per_multi_processor=2048 if target.number in (80, 90, 100) else 1536,
        warp_size=32,
        L2_cache_size=50 << 20,
        total_memory=80 << 30,
    )
    values = {
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": 0,
        "get_device_capability": target.capability,
        "get_device_name": target.typical_gpu,
        "get_device_properties": properties,
        **dict.fromkeys(("init", "set_device", "set_stream", "synchronize", "empty_cache")),
    }
    idle = ("Stream", "Event", "current_stream", "default_stream", "stream", "device", "device_of")
    return {name: _answer(value) for name, value in values.items()} | dict.fromkeys(idle, _Idle)
