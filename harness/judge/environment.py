"""Describing the hardware and the libraries that a judge runs on, and warning of what may affect a result."""

import contextlib
import functools
import importlib.metadata
import os
import platform
from collections.abc import Iterator, Sequence

import torch

from harness.core.result import CaseResult, DeviceSurvey, Environment
from harness.core.tasks import Progress, Reply, Survey
from harness.core.verdict import Finding
from harness.host.devices import Device, nvml
from harness.judge.checking.elements import dtype_name
from harness.judge.context import Context
from harness.judge.timing.baselines import copy_gb_per_s, floors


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
    hardware = {
        "architecture": f"sm_{properties.major}{properties.minor}",
        "multiprocessors": properties.multi_processor_count,
        "memory_bytes": properties.total_memory,
        "l2_bytes": properties.L2_cache_size,
    }
    return Environment(properties.name, "cuda", versions=versions, hardware=hardware)


def describe_device(context: Context, task: Survey) -> Reply:
    context.start_device()
    environment = observe_environment(context.hardware)
    if not (context.on_gpu and task.measure_ceilings):
        return Reply(DeviceSurvey(environment))
    context.report(Progress("measuring the ceilings"))
    dtypes = (torch.bfloat16, torch.float32)
    tflops = {dtype_name(dtype): floors(context).matmul_flops_per_us(dtype) / 1e6 for dtype in dtypes}
    return Reply(DeviceSurvey(environment, copy_gb_per_s(context), tflops))


def environment_warnings(environment: Environment, cases: Sequence[CaseResult]) -> Iterator[Finding]:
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
