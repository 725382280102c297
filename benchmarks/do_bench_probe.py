"""Prints `triton.testing.do_bench`'s median for a causal_conv1d entry on each benchmark shape, as JSON."""

import functools
import json
import runpy
import sys

import torch
import triton.testing

from benchmarks.running import REPO
from harness.formats.catalog import find_problem
from harness.host.devices import resolve_device
from harness.judge.timing.gpu_lock import GpuLock


def main(entry: str) -> None:
    generate = runpy.run_path(str(REPO / "problems/causal_conv1d/inputs.py"))["generate"]
    custom_kernel = runpy.run_path(entry)["custom_kernel"]
    times_us = {}
    with GpuLock(resolve_device("cuda").gpu_uuid, lambda: None).exclusive():
        for case in find_problem("causal_conv1d", REPO).cases_of("benchmark"):
            call = functools.partial(custom_kernel, generate(torch.Generator("cuda"), **case.shape))
            times_us[case.label] = 1000 * triton.testing.do_bench(call, return_mode="median")
    print(json.dumps(times_us))


if __name__ == "__main__":
    main(sys.argv[1])
