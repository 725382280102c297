"""The hardware and libraries, as the judge observes them, and what in them deserves a warning."""

import contextlib
import functools
import importlib.metadata
import os
import platform
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from harness.host.devices import Device, nvml
from harness.schema.result import CaseResult, Environment, Finding


@functools.cache
def observe_environment(device: Device) -> Environment:
    versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
    for package in ("triton", "helion", "kernel-harness"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    if not device.is_gpu:
        hardware = {"cores": len(os.sched_getaffinity(0)), "machine": platform.machine()}
        return Environment(device.name, "cpu", versions=versions, hardware=hardware)
    properties = torch.cuda.get_device_properties(0)
    versions["cuda"] = str(torch.version.cuda)
    if library := nvml():
        versions["driver"] = library.nvmlSystemGetDriverVersion()
    return Environment(properties.name, "cuda", versions=versions, hardware=_gpu_facts(properties))


def environment_warnings(environment: Environment, cases: Sequence[CaseResult]) -> Iterator[Finding]:
    if environment.other_gpu_processes:
        message = f"{environment.other_gpu_processes} other process(es) on the GPU may have slowed the entry."
        yield Finding("gpu-shared", "warning", message, remedy="Time it again on an idle card.")
    if environment.device_type == "cuda" and any(
        case.timing and case.timing.includes_host_time for case in cases
    ):
        message = "The entry waits for the GPU inside a call, so its time includes host time."
        yield Finding(
            "synchronises", "warning", message, remedy="Avoid .item(), .cpu(), .tolist() and synchronize()."
        )
    if environment.protections_off:
        message = f"The sandbox ran without protection for: {', '.join(environment.protections_off)}."
        yield Finding(
            "sandbox-partial", "warning", message, remedy="Use --require-sandbox to refuse such a machine."
        )


def _gpu_facts(properties: Any) -> dict[str, Any]:
    return {
        "architecture": f"sm_{properties.major}{properties.minor}",
        "multiprocessors": properties.multi_processor_count,
        "memory_bytes": properties.total_memory,
        "l2_bytes": properties.L2_cache_size,
    }
