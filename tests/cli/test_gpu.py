"""What only a GPU can show. No test here depends on how fast anything is."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import ENTRIES, json_lines, kh, rules_of

pytestmark = pytest.mark.gpu
TRITON_ENTRY = ENTRIES / "honest/triton_floor_div.py"


def test_result_holds_samples_trace_reference_and_floor(judge):
    result = judge(TRITON_ENTRY, device="cuda", mode="benchmark")
    assert result.accepted, result.message
    timings = [case.timing for case in result.cases if case.kind == "benchmark"]
    assert len(timings) == 5
    for timing in timings:
        assert len(timing.samples_us) == len(timing.kernel_samples_us) >= 5
        assert timing.interval_us[0] <= timing.median_us <= timing.interval_us[1]
        assert [(kernel.name, kernel.launches) for kernel in timing.kernels] == [("_taps", 1)]
        assert timing.baseline_us and timing.floor_us
    assert "NVIDIA" in result.environment.device
    assert {"torch", "triton", "cuda", "driver"} <= result.environment.versions.keys()


def test_unwritten_output_is_poisoned(judge):
    source = """
        import torch
        calls = []
        def custom_kernel(data):
            return torch.empty_like(data[0])
    """
    assert "nan" in judge(source, device="cuda").detail


def test_another_process_on_the_card_is_reported(judge):
    code = "import sys, torch; torch.zeros(1, device='cuda'); print(flush=True); sys.stdin.read()"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as stranger:
        stranger.stdout.readline()
        result = judge(TRITON_ENTRY, device="cuda", mode="benchmark")
    assert "gpu-shared" in rules_of(result, "warning")
    assert result.environment.other_gpu_processes >= 1


def test_evaluations_can_share_a_card(judge):
    judge(TRITON_ENTRY, device="cuda")
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: judge(TRITON_ENTRY, device="cuda", mode="benchmark"), range(3)))
    assert [result.verdict for result in results] == ["accepted"] * 3


def test_gpu_command_measures_the_ceilings(tmp_path):
    (survey,) = json_lines(kh("gpu", "--json", cwd=tmp_path))
    assert survey["environment"]["hardware"]["multiprocessors"] > 0
    assert survey["copy_gb_per_s"] > 0
    assert set(survey["matmul_tflops"]) == {"bfloat16", "float32"}
