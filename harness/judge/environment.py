"""The hardware and libraries, as the judge observes them."""

import contextlib
import functools
import importlib.metadata
import os
import platform
import re
from pathlib import Path
from typing import Any

import torch

from harness.host.devices import Device, nvml
from harness.schema.result import Environment


@functools.cache
def observe_environment(device: Device) -> Environment:
    versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
    for package in ("triton", "helion", "kernel-harness"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    if not device.is_gpu:
        hardware = {"cores": len(os.sched_getaffinity(0)), "machine": platform.machine()}
        return Environment(f"CPU {_processor_name()}", "cpu", versions=versions, hardware=hardware)
    properties = torch.cuda.get_device_properties(0)
    versions["cuda"] = str(torch.version.cuda)
    if library := nvml():
        versions["driver"] = library.nvmlSystemGetDriverVersion()
    return Environment(properties.name, "cuda", versions=versions, hardware=_gpu_facts(properties))


def _gpu_facts(properties: Any) -> dict[str, Any]:
    return {
        "architecture": f"sm_{properties.major}{properties.minor}",
        "multiprocessors": properties.multi_processor_count,
        "memory_bytes": properties.total_memory,
        "l2_bytes": properties.L2_cache_size,
    }


def _processor_name() -> str:
    found = re.search(r"^model name\s*:\s*(.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1].strip() if found else platform.machine()
