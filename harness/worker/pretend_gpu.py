"""Making torch.cuda and tensors look like a GPU's to the entry's own code. Libraries still see the CPU."""

import contextlib
from collections.abc import Callable, Iterator
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

import torch
from torch.overrides import TorchFunctionMode

from harness.runtime.cuda_on_cpu import called_by_entry, cuda_on_cpu
from harness.schema.compilation import Architecture

GPU = torch.device("cuda:0")
_TENSOR_ANSWERS = {"device": GPU, "is_cuda": True, "is_cpu": False}
_MEMORY_BYTES = 80 << 30


def _answer(value: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


class _Streams:
    """Work runs in order here, which gives a GPU's answer only if the entry waits for its side streams."""

    unjoined = False

    @classmethod
    def join(cls, *args: Any, **kwargs: Any) -> None:
        cls.unjoined = False

    @classmethod
    @contextlib.contextmanager
    def use(cls, stream: Any) -> Iterator[None]:
        yield
        cls.unjoined |= isinstance(stream, _SideStream)


class _Idle(contextlib.nullcontext[None]):
    """A stream, an event or a device guard, with nothing to wait for."""

    cuda_stream, device, device_index = 0, GPU, 0
    synchronize = wait_stream = wait_event = wait = _Streams.join
    record, query, elapsed_time = _answer(None), _answer(True), _answer(1.0)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def __enter__(self) -> Any:
        return self

    def record_event(self, event: Any = None) -> "_Idle":
        return self


class _SideStream(_Idle):
    def __exit__(self, *error: object) -> None:
        _Streams.unjoined = True


class _OnTheGpu(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name == "__get__" and called_by_entry():
            if (answer := _TENSOR_ANSWERS.get(getattr(func.__self__, "__name__", ""))) is not None:
                return answer
        elif name == "get_device" and called_by_entry():
            return GPU.index
        return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def tensors_on_gpu() -> Iterator[None]:
    with cuda_on_cpu(), _OnTheGpu():
        yield


def call_entry(entry: Callable[[Any], Any], data: Any) -> Any:
    _Streams.join()
    with tensors_on_gpu():
        output = entry(data)
    if _Streams.unjoined:
        raise RuntimeError("judging work on a stream that is never joined requires CUDA")
    return output


def install(target: Architecture) -> None:
    """Has torch.cuda describe the target from now on. Tensors need `tensors_on_gpu` as well."""
    answers = _cuda_answers(target)

    class Pretending(ModuleType):
        def __getattribute__(self, name: str) -> Any:
            if name in answers and called_by_entry():
                return answers[name]
            return super().__getattribute__(name)

    torch.cuda.__class__ = Pretending
    torch.Tensor.record_stream = _answer(None)  # type: ignore[method-assign]
    vars(torch._C)["_cuda_getCurrentRawStream"] = _answer(0)
    vars(torch.cuda.nvtx).update(dict.fromkeys(("range_push", "range_pop", "mark"), _answer(0)))
    # An entry's `backward` is called after its forward pass has returned, with every mode switched off.
    node = torch.autograd.function.BackwardCFunction
    for name in vars(node).keys() & {"apply", "apply_boxed"}:
        setattr(node, name, tensors_on_gpu()(getattr(node, name)))


def install_triton_driver(target: Architecture) -> None:
    """Gives Triton a driver that can describe the target, and nothing more."""
    import triton
    from triton.backends.compiler import GPUTarget

    def cannot_time() -> NoReturn:
        raise RuntimeError("timing a kernel requires CUDA")

    properties = {
        "max_shared_mem": target.shared_bytes,
        "max_num_regs": 65536,
        "multiprocessor_count": target.sm_count,
        "warpSize": 32,
    }
    driver = SimpleNamespace(
        get_current_target=_answer(GPUTarget("cuda", target.number, 32)),
        get_current_device=_answer(0),
        get_current_stream=_answer(0),
        get_active_torch_device=_answer(GPU),
        get_device_capability=_answer(target.capability),
        get_device_interface=cannot_time,
        get_benchmarker=cannot_time,
        utils=SimpleNamespace(get_device_properties=_answer(properties)),
    )
    triton.runtime.driver.set_active(driver)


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
        total_memory=_MEMORY_BYTES,
    )
    values = {
        "is_available": True,
        "is_initialized": True,
        "is_bf16_supported": True,
        "mem_get_info": (_MEMORY_BYTES, _MEMORY_BYTES),
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": 0,
        "get_device_capability": target.capability,
        "get_device_name": target.typical_gpu,
        "get_device_properties": properties,
        **dict.fromkeys(("init", "set_device", "set_stream", "empty_cache")),
        **dict.fromkeys(("memory_allocated", "max_memory_allocated", "reset_peak_memory_stats"), 0),
    }
    idle = dict.fromkeys(("Event", "current_stream", "default_stream", "device", "device_of"), _Idle)
    streams = {"Stream": _SideStream, "stream": _Streams.use, "synchronize": _Streams.join}
    return {name: _answer(value) for name, value in values.items()} | idle | streams
