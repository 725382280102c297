"""Finding GPUs through NVML, without starting CUDA or importing torch."""

import functools
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.schema.errors import UnsupportedError, UsageError


@dataclass(frozen=True)
class Device:
    gpu_uuid: str | None = None

    @property
    def is_gpu(self) -> bool:
        return self.gpu_uuid is not None

    @property
    def name(self) -> str:
        if self.gpu_uuid:
            return str(nvml().nvmlDeviceGetName(nvml().nvmlDeviceGetHandleByUUID(self.gpu_uuid)))
        found = re.search(r"^model name\s*:\s*(.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
        return f"CPU {found[1].strip() if found else os.uname().machine}"

    def settings(self) -> dict[str, str]:
        """Environment variables under which a process sees this device alone."""
        if self.gpu_uuid is None:
            return {"CUDA_VISIBLE_DEVICES": "", "TRITON_INTERPRET": "1"}
        return {"CUDA_VISIBLE_DEVICES": self.gpu_uuid}

    @classmethod
    def of_this_process(cls) -> "Device":
        return cls(os.environ.get("CUDA_VISIBLE_DEVICES") or None)


@functools.cache
def nvml() -> Any:
    """The initialised pynvml module, or None if there is no NVIDIA driver."""
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return pynvml


def visible_gpus() -> list[Device]:
    """The GPUs in the order of CUDA_VISIBLE_DEVICES, or in that of nvidia-smi if the variable is unset."""
    library = nvml()
    if library is None:
        return []
    handles = map(library.nvmlDeviceGetHandleByIndex, range(library.nvmlDeviceGetCount()))
    uuids = [library.nvmlDeviceGetUUID(handle) for handle in handles]
    if (setting := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return [Device(uuid) for uuid in uuids]
    chosen = []
    for name in map(str.strip, setting.split(",")):
        matches = [
            uuid for index, uuid in enumerate(uuids) if name == str(index) or (name and uuid.startswith(name))
        ]
        if not matches and not name.startswith("MIG-"):
            break
        chosen.append(Device(matches[0] if matches else name))
    return chosen


def resolve_device(request: str) -> Device:
    if request == "cpu":
        return Device()
    parsed = re.fullmatch(r"auto|cuda(?::(\d+))?", request)
    if not parsed:
        raise UsageError(f"Unknown device '{request}'. Use auto, cpu, cuda or cuda:N.")
    gpus = visible_gpus()
    if request == "auto":
        return gpus[0] if gpus and not _torch_is_cpu_only() else Device()
    if not gpus:
        raise UnsupportedError("No NVIDIA GPU was found. Use --device cpu to check the entry without one.")
    index = int(parsed[1] or 0)
    if index >= len(gpus):
        raise UnsupportedError(
            f"There is no {request}: this machine shows {len(gpus)} GPU(s), counted from 0."
        )
    return gpus[index]


def _torch_is_cpu_only() -> bool:
    # Imported here because it is slow to load, and `kh leaderboard` has no use for it.
    import importlib.metadata

    try:
        return importlib.metadata.version("torch").endswith("+cpu")
    except importlib.metadata.PackageNotFoundError:
        return False
