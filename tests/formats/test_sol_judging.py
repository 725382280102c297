"""Judging solutions on small problems of our own, in SOL-ExecBench's and FlashInfer-Bench's formats."""

import json

import numpy
import pytest
from sol_support import (
    REFERENCE,
    tensor,
    workload,
    write_safetensors,
    write_sol,
    write_solution,
    write_trace_set,
)
from support import json_lines, kh

from harness.core.options import Options, Variant
from harness.core.tasks import Evaluate, Verify
from harness.core.verdict import Verdict
from harness.formats.catalog import describe, find_problem, read_entry

ADDS_INTO = "def run(x, scale, y):\n    y += scale * x\n"
CUDA = """
#include <torch/extension.h>
__global__ void add_scaled(const float* x, float scale, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += scale * x[i];
}
void go(torch::Tensor x, double scale, torch::Tensor y) {
    add_scaled<<<(x.numel() + 255) / 256, 256>>>(x.data_ptr<float>(), scale, y.data_ptr<float>(), x.numel());
}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("go", &go); }
"""


def spoiling(change):
    """The output has 1,000 elements."""
    steps = ("y = scale * x", "flat = y.view(-1)", change, "return y")
    return "import torch\ndef run(x, scale):\n" + "".join(f"    {step}\n" for step in steps)


def partly_right(result):
    return " ".join(finding.message for finding in result.findings if finding.rule == "partly-right")


@pytest.fixture
def solve(backends, tmp_path):
    def run(problem, sources, device="cpu", mode="test", **spec):
        path = write_solution(tmp_path / "s.json", sources, **{"destination_passing_style": False} | spec)
        described = problem if hasattr(problem, "cases") else describe(problem)
        return backends(device).run(Evaluate(described, read_entry(path), Options(mode=mode)))

    return run


def test_a_solution_is_passed_zeros_to_write_into_and_is_timed(solve, tmp_path, device):
    problem = write_sol(tmp_path, workload(3), workload(10))
    result = solve(problem, ADDS_INTO, device, "benchmark", destination_passing_style=True)
    assert (result.verdict, partly_right(result)) == (Verdict.ACCEPTED, ""), result.message
    assert [case.label for case in result.cases if case.timing] == ["rows=3", "rows=10"]
    assert result.baseline_us > 0


@pytest.mark.gpu
def test_a_cuda_solution_is_built_and_timed(solve, tmp_path):
    spec = {"entry_point": "kernel.cu::go", "destination_passing_style": True, "languages": ["cuda_cpp"]}
    result = solve(write_sol(tmp_path), {"kernel.cu": CUDA}, "cuda", "benchmark", **spec)
    assert (result.verdict, result.language) == (Verdict.ACCEPTED, "cuda"), result.message


def test_a_timed_output_is_checked(solve, tmp_path):
    tiring = (
        "calls = []\ndef run(x, scale):\n    calls.append(1)\n    return scale * x if len(calls) < 9 else x\n"
    )
    result = solve(write_sol(tmp_path), tiring, mode="benchmark")
    assert result.verdict is Verdict.WRONG_ANSWER
    assert "on benchmark case rows=10" in result.message


@pytest.mark.parametrize(
    ("tolerance", "change", "accepted", "said"),
    [
        (
            {},
            "flat[:10] += 5",
            True,
            "asks for 99% of the elements: on test case rows=10, 10 of 1,000 elements",
        ),
        ({}, "flat[:11] += 5", False, "11 of 1,000 elements of the output y are wrong"),
        ({"required_matched_ratio": 0.98}, "flat[:15] += 5", True, "the largest error is 5."),
        ({"required_match_ratio": 0.98}, "flat[:15] += 5", True, "own harness would refuse it"),
        ({"required_match_ratio": 0.98}, "flat[:21] += 5", False, "and 98% must be right"),
        ({"max_error_cap": 2}, "flat[0] += 5", False, "is off by 5, and the cap is 2"),
        ({}, "flat[0] = torch.nan", False, "NaN or infinite in 1 place"),
        ({"allow_negative_inf": True}, "flat[0] = -torch.inf", False, "NaN or infinite in 1 place"),
        ({"max_atol": 100}, "flat.zero_()", False, "is all zeros"),
        ({}, "y = y.double()", False, "has dtype float64, not float32"),
        ({}, "y = y, y", False, "returned 2 output(s), and the problem has y"),
    ],
)
def test_their_rule_decides_and_a_narrow_pass_is_reported(solve, tmp_path, tolerance, change, accepted, said):
    result = solve(write_sol(tmp_path, workload(**tolerance)), spoiling(change))
    assert result.verdict is (Verdict.ACCEPTED if accepted else Verdict.WRONG_ANSWER), result.message
    assert said in (partly_right(result) if accepted else result.message)


def test_each_workload_has_its_own_tolerance_unless_one_is_given(solve, tmp_path):
    folder = write_sol(tmp_path, workload(8, max_atol=1), workload(9, max_atol=1), workload(10))
    assert "Wrong answer on test case rows=10" in solve(folder, spoiling("y += 0.5")).message
    assert solve(find_problem(folder, tmp_path, Variant(tolerance=0.6)), spoiling("y += 0.5")).accepted


def test_negative_infinity_passes_only_where_the_workload_allows_it(solve, tmp_path):
    masked = spoiling("flat[:500] = -torch.inf")
    allowing = write_sol(tmp_path / "a", workload(allow_negative_inf=True), reference=masked)
    assert solve(allowing, masked).accepted
    assert "6 of 500 elements" in solve(allowing, spoiling("flat[:500] = -torch.inf; flat[-6:] += 5")).message
    assert solve(write_sol(tmp_path / "b", reference=masked), masked).verdict is Verdict.PROBLEM_ERROR


def test_custom_inputs_and_several_outputs_in_either_convention(solve, tmp_path):
    reference = """
import torch

def make(sizes, device):
    return {"x": torch.rand(sizes["rows"], sizes["width"], device="cuda") + 7, "scale": 2.0}

def run(x, scale):
    return {"rows": len(x), "y": x.mul_(scale)}
"""
    custom = {"type": "custom"}
    problem = write_sol(
        tmp_path,
        workload() | {"inputs": {"x": custom, "scale": custom}},
        reference=reference,
        custom_inputs_entrypoint="make",
        outputs={"y": tensor("rows", "100"), "rows": {"shape": None, "dtype": "int32"}},
    )
    # Unlike the reference, neither writes to its input.
    returning = "def run(x, scale):\n    return {'rows': 10, 'y': 2 * x, 'more': None}\n"
    filling = "def run(x, scale, y, rows):\n    y.copy_(2 * x.clamp(min=7))\n    rows.fill_(10)\n"
    for result in (solve(problem, returning), solve(problem, filling, destination_passing_style=True)):
        assert result.accepted, result.message


def test_an_input_comes_from_its_data_file(solve, tmp_path):
    values = numpy.arange(1000, dtype="float32").reshape(10, 100)
    write_safetensors(file := tmp_path / "x.safetensors", "x", values)
    stored = {"type": "safetensors", "path": file.name, "tensor_key": "x"}
    problem = describe(write_sol(tmp_path, workload(x=stored)))
    knowing = "import torch\ndef run(x, scale):\n    return 3 * torch.arange(1000.0).view(10, 100)\n"
    result = solve(problem, knowing)
    assert result.accepted, result.message
    assert result.trivial_answers == ("other-inputs",)
    renamed = describe(write_sol(tmp_path, workload(x=stored), name="again"))
    write_safetensors(file, "x", values + 1)
    assert "is not the one with which the problem was read" in solve(renamed, knowing).message


def test_flashinfer_bench_keeps_its_own_rule(solve, tmp_path):
    problem = write_trace_set(tmp_path)
    assert "1 of 1,000 elements" in solve(problem, spoiling("flat[0] += 5"), language="python").message
    # This is within atol + rtol * |y|, but not within the larger of the two.
    drifting = spoiling("y += 0.009 * (1 + y.abs())")
    assert solve(problem, drifting).verdict is Verdict.WRONG_ANSWER
    assert solve(write_sol(tmp_path / "sol"), drifting).accepted
    assert "NaN" in solve(problem, ADDS_INTO, destination_passing_style=True).message
    moe = write_trace_set(tmp_path, op_type="moe")
    assert "asks for 95%" in partly_right(solve(moe, spoiling("flat[:40] += 5")))


def test_verify_says_what_the_share_lets_through(backends, tmp_path):
    def verify(**tolerance):
        return backends("cpu").run(Verify(describe(write_sol(tmp_path, workload(67, **tolerance)))))

    report = verify(max_atol=1e-4, max_rtol=1e-4)
    assert report.failures == []
    assert [it.name for it in report.proofs if "lets it pass" in it.message] == [
        "unwritten-tail",
        "one-wrong-element",
    ]
    assert any("one wrong element is accepted" in warning for warning in report.warnings)
    assert "accepts a constant" in " ".join(verify(required_matched_ratio=0).failures)


def test_verify_takes_packed_float4_and_an_allowed_infinity(backends, tmp_path):
    problem = write_sol(
        tmp_path,
        workload(67, max_atol=1e-4, max_rtol=1e-4, allow_negative_inf=True),
        inputs={
            "x": tensor("rows", "width", dtype="float4_e2m1"),
            "scale": {"shape": None, "dtype": "float32"},
        },
        reference=spoiling("flat[0] = -torch.inf").replace("* x", "* x.view(torch.uint8)"),
    )
    assert backends("cpu").run(Verify(describe(problem))).failures == []


def test_the_commands_take_problems_and_solutions(tmp_path):
    write_sol(tmp_path / "good")
    write_sol(tmp_path / "unbound", workload() | {"axes": {}})
    write_sol(tmp_path / "no_data", workload(x={"type": "safetensors", "path": "x", "tensor_key": "x"}))
    write_solution(tmp_path / "s.json", ADDS_INTO)
    write_solution(tmp_path / "leaves.json", {"kernel.py": ADDS_INTO, "../up.py": "#"})
    (tmp_path / "reference.py").write_text(REFERENCE)
    jobs = [("good", "s.json"), ("good", "reference.py"), ("unbound", "s.json"), ("no_data", "s.json")]
    lines = [json.dumps({"id": n, "problem": it, "submission": file}) for n, (it, file) in enumerate(jobs)]
    (tmp_path / "jobs.jsonl").write_text("\n".join(lines))
    kh("batch", "jobs.jsonl", "--out", "out.jsonl", "--device", "cpu", "--mode", "test", cwd=tmp_path)
    results = sorted(
        map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()), key=lambda it: it["id"]
    )
    assert [it["verdict"] for it in results] == ["accepted", "accepted", "problem_error", "unsupported"]
    assert (
        json_lines(kh("eval", "good", "s.json", "--device", "cpu", "--json", cwd=tmp_path))[0]["score_us"] > 0
    )

    before = sorted(tmp_path.rglob("*"))
    for problem, file, said in [
        ("unbound", "s.json", "is unbound"),
        ("no_data", "s.json", "which is missing"),
        ("good", "leaves.json", "leaves the entry's folder"),
    ]:
        finished = kh("submit", problem, file, "--author", "ada", "--device", "cpu", cwd=tmp_path)
        assert finished.returncode != 0
        assert " ".join((finished.stdout + finished.stderr).split()).count(said) == 1
    assert sorted(tmp_path.rglob("*")) == before


def test_tensors_too_large_for_the_hosts_memory_are_never_made(judge, tmp_path):
    result = judge(REFERENCE, write_sol(tmp_path, workload(rows=10**12)))
    assert result.verdict == Verdict.UNSUPPORTED
    assert "take 800000.0 GB" in result.message and "Use a GPU" in result.message
