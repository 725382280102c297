"""What `kh show` and a result say of weights, means and timed gradients, and what they tell a model."""

import json

import pytest
from support import write_problem

from harness.cli.result_view import show_result
from harness.core.problem import Case
from harness.core.result import CaseResult, Result, Timing
from harness.core.verdict import Verdict
from harness.judge.rejection import BadAccess, OutOfBounds, Rejection

SETTINGS = """\
schema = 2
inputs = ["x"]
tests = [{ N = 7, tolerance = { atol = 0.5 } }]
benchmarks = [{ N = 64, weight = 3 }, { N = 128 }]
score = { mean = "arithmetic", timed = "%s" }
check = { tolerance = { rtol = 1e-5 }, gradients = ["x"] }
"""


def test_show_says_how_a_problem_is_scored(kh_here, tmp_path):
    for timed, words in {"both": "passes together", "backward": "the gradients of x"}.items():
        shown = kh_here("show", write_problem(tmp_path / timed, SETTINGS % timed)).stdout
        expected = (words, "weight 3", "tolerance atol=0.5", "weighted arithmetic mean")
        assert all(it in shown for it in expected), shown


def test_a_prompt_is_plain_text_or_one_key(kh_here):
    line = ("show", "causal_conv1d", "--prompt", "--lang", "helion", "--require-kernel", "--device", "cpu")
    prompt = kh_here(*line).stdout
    assert prompt.startswith("# Causal") and "import helion" in prompt and "kernels of your own" in prompt
    assert json.loads(kh_here(*line, "--json").stdout)["prompt"] == prompt
    assert kh_here("show", "causal_conv1d", "--lang", "helion").returncode == 2


def test_feedback_replaces_the_report_or_joins_the_json(kh_here, tmp_path):
    (tmp_path / "k.py").write_text("def (")
    line = ("eval", "causal_conv1d", "k.py", "--feedback", "--device", "cpu")
    plain, result = kh_here(*line), json.loads(kh_here(*line, "--json").stdout)
    assert (plain.returncode, result["verdict"]) == (1, "compile_error")
    assert plain.stdout.strip() == result["feedback"].strip() and "Syntax error" in plain.stdout


def test_a_result_names_its_mean_and_weights(capsys):
    timing = Timing((2.0,), 2.0, (1.0, 3.0))
    cases = tuple(CaseResult("benchmark", f"N={it}", {}, True, 1, timing, weight=it) for it in (1, 3))
    fields = {"problem": "p", "submission": "k.py", "verdict": Verdict.ACCEPTED, "message": ""}
    show_result(Result(**fields, score_us=2.0, cases=cases, mean="arithmetic"))
    shown = capsys.readouterr().out
    assert "N=3 (weight 3)" in shown and "score (weighted arithmetic mean)" in shown


@pytest.mark.parametrize("command", ["submit", "rejudge", "tune", "mcp", "eval", "batch"])
def test_only_a_command_that_can_profile_offers_counters(kh_here, command):
    shown = kh_here(command, "--help").stdout
    assert "--sanitize" in shown and ("--counters" in shown) == (command in ("eval", "batch"))


def test_a_memory_fault_comes_with_the_whole_command_for_the_sanitizer(capsys):
    def shown(rejection, replay):
        failure = {key: getattr(rejection, key) for key in ("verdict", "message", "detail")}
        show_result(Result(problem="p", submission="k.py", replay=replay, **failure))
        return capsys.readouterr().out

    fault = OutOfBounds(BadAccess("on import", Case("test", {}), 0, True, "read past the end of x", None))
    replay = "kh eval p 'my k.py' --seed 5"
    assert f"Find the line: {replay} --sanitize\n" in shown(fault, replay)
    assert "add --sanitize" in shown(fault, None) and "Find the line:" not in shown(fault, None)
    assert "Find the line:" not in shown(fault, f"{replay} --sanitize")
    assert "--sanitize" not in shown(Rejection(Verdict.RUNTIME_ERROR, "It raised."), replay)
