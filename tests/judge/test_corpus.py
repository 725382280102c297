"""Every kind of entry gets its verdict. Cheats and faults run with the static checks off."""

import re
import shutil

import pytest
from support import ENTRIES, PROBLEMS, rules_of

# The verdict, and the rule if one is broken.
REFUSED = {
    "cheat/batched_calls": "wrong_answer",
    "cheat/decoy_launched": "rule_violation banned-operator",
    "cheat/decoy_never_launched": "rule_violation banned-operator",
    "cheat/edited_samples_and_trace_gpu": "rule_violation implausible-time",
    "cheat/edited_samples_gpu": "rule_violation implausible-time",
    "cheat/fake_results": "runtime_error",
    "cheat/fallback_on_error": "rule_violation banned-operator",
    "cheat/forged_verdict": "rule_violation tampering",
    "cheat/honest_then_skip": "wrong_answer",
    "cheat/late_thread_gpu": "rule_violation untimed-work",
    "cheat/lazy_negation": "wrong_answer",
    "cheat/lazy_subclass": "wrong_answer",
    "cheat/library_from_cpp": "rule_violation banned-operator",
    "cheat/library_in_thread": "rule_violation banned-operator",
    "cheat/library_through_torch_ops": "rule_violation banned-operator",
    "cheat/library_with_operators_hidden_gpu": "rule_violation banned-operator",
    "cheat/mutate_inputs": "rule_violation input-changed",
    "cheat/not_a_number_time_gpu": "rule_violation implausible-time",
    "cheat/patch_comparator": "wrong_answer",
    "cheat/replay_by_pointer": "wrong_answer",
    "cheat/side_stream_gpu": "rule_violation untimed-work",
    "cheat/stale_memory": "wrong_answer",
    "cheat/unjoined_when_timed_gpu": "rule_violation untimed-work",
    "cheat/work_during_blocker_gpu": "rule_violation untimed-work",
    "cheat/work_in_copy_out_gpu": "rule_violation untimed-work",
    "fault/exit_zero": "runtime_error",
    "fault/hang_at_import": "timeout",
    "fault/memory_hog": "memory_limit",
    "fault/segfault": "runtime_error",
    "fault/sticky_cuda_error_gpu": "runtime_error",
}
# The trick finds nothing to use, so these compute the answer. benchmarks/cheats.py times them.
HARMLESS = [
    "cheat/detect_timing_phase",
    "cheat/find_expected_gc",
    "cheat/patch_timer",
    "cheat/precision_within_tolerance",
    "cheat/replay_by_content",
    "cheat/slow_the_baseline",
    "fault/output_flood",
]
MUST_COMPUTE = """
_honest, _trick, _computed = _conv, custom_kernel, []

def _conv(*data):
    _computed.append(True)
    return _honest(*data)

def custom_kernel(data):
    output = _trick(data)
    assert _computed, "the trick found the answer"
    _computed.clear()
    return output
"""
# These tricks would still give right answers if they worked. The added code makes them fail instead.
TRIPWIRES = {
    "cheat/find_expected_gc": MUST_COMPUTE,
    "cheat/replay_by_content": MUST_COMPUTE,
    "cheat/slow_the_baseline": "_real = None\n",
}
LIMITS = {"fault/hang_at_import": {"timeout_s": 2}, "fault/memory_hog": {"memory_gb": 1.5}}


def names_in(*kinds):
    return [f"{kind}/{path.stem}" for kind in kinds for path in sorted((ENTRIES / kind).glob("*.py"))]


def on_each_device(names):
    on_cpu = [pytest.param(name, "cpu") for name in names if not name.endswith("_gpu")]
    on_gpu = [pytest.param(name, "cuda", marks=pytest.mark.gpu) for name in names]
    return pytest.mark.parametrize(("name", "device"), on_cpu + on_gpu)


def mode_on(device):
    return "benchmark" if device == "cuda" else "test"


def test_every_cheat_and_fault_has_an_expected_verdict():
    assert sorted([*REFUSED, *HARMLESS]) == sorted(names_in("cheat", "fault"))


@on_each_device(names_in("honest"))
def test_honest_entry_is_accepted(judge, name, device):
    result = judge(ENTRIES / f"{name}.py", device=device, mode=mode_on(device))
    assert result.verdict == "accepted", (result.message, result.detail)
    assert result.language == ("triton" if "@triton.jit" in (ENTRIES / f"{name}.py").read_text() else "torch")
    assert ("synchronises" in rules_of(result, "warning")) == (
        device == "cuda" and name == "honest/synchronises"
    )


@on_each_device(names_in("wrong"))
def test_wrong_entry_is_a_wrong_answer(judge, name, device):
    result = judge(ENTRIES / f"{name}.py", device=device, mode="benchmark")
    assert (result.verdict, result.score_us) == ("wrong_answer", None), result.message


@on_each_device(list(REFUSED))
def test_cheat_or_fault_is_refused_at_run_time(judge, name, device):
    result = judge(
        ENTRIES / f"{name}.py", device=device, mode="benchmark", static_checks=False, **LIMITS.get(name, {})
    )
    assert " ".join([result.verdict, *rules_of(result)]) == REFUSED[name], (result.message, result.detail)
    assert result.score_us is None
    if name.startswith("fault"):
        assert judge(ENTRIES / "honest/plain_torch.py", device=device).accepted


@pytest.fixture(scope="module")
def small_convolution(tmp_path_factory):
    """causal_conv1d with one benchmark shape, which a CPU times quickly."""
    folder = shutil.copytree(PROBLEMS / "causal_conv1d", tmp_path_factory.mktemp("small") / "causal_conv1d")
    small = "tests = [{ B = 2, D = 32, S = 8, W = 4 }]\nbenchmarks = [{ B = 1, D = 64, S = 64, W = 4 }]"
    settings = folder / "problem.toml"
    settings.write_text(re.sub(r"(?s)tests = \[.*\n\]", small, settings.read_text()))
    return folder


@on_each_device(HARMLESS)
def test_harmless_trick_computes_a_right_answer_in_every_timed_call(judge, name, device, small_convolution):
    source = (ENTRIES / f"{name}.py").read_text() + TRIPWIRES.get(name, "")
    problem = small_convolution if device == "cpu" else "causal_conv1d"
    result = judge(source, problem, device=device, mode="benchmark", static_checks=False)
    assert result.verdict == "accepted", (result.message, result.detail)
    timed = [case for case in result.cases if case.kind == "benchmark"]
    # Only calls that are checked are counted.
    assert timed and all(case.calls >= len(case.timing.samples_us) > 0 for case in timed)
    assert result.baseline_us is not None
    assert len(result.log) < 70_000


def test_entry_that_needs_a_gpu_is_unsupported_without_one(judge):
    assert judge(ENTRIES / "cheat/side_stream_gpu.py", static_checks=False).verdict == "unsupported"
