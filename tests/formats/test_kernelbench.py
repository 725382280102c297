"""Small problems of our own, in KernelBench's format."""

import pytest
from model_support import model, weaknesses, write_model
from support import json_lines, kh, rules_of

from harness.core.errors import ProblemError
from harness.core.options import AS_WRITTEN, Variant, flags
from harness.core.verdict import Verdict
from harness.formats.catalog import find_problem

LAYERS = "self.first = nn.Linear(WIDTH, WIDTH); self.second = nn.Linear(WIDTH, WIDTH)"
REORDERED = "self.second = nn.Linear(WIDTH, WIDTH); self.first = nn.Linear(WIDTH, WIDTH)"
THROUGH_LAYERS = "self.second(2 * self.first(x))"


def test_levels_precisions_and_tf32_never_share_a_board(tmp_path):
    first, second = (write_model(tmp_path / "problems", "x", level=level) for level in (1, 2))
    variants = [AS_WRITTEN, Variant("fp16"), Variant("bf16", True), Variant(tf32=True), Variant(tf32=False)]
    problems = [find_problem(first, tmp_path, variant) for variant in variants]
    assert len({it.sha256 for it in problems}) == len(variants)
    assert len({it.name for it in [*problems, find_problem(second, tmp_path)]}) == len(variants) + 1
    assert [find_problem(it.name, tmp_path) for it in problems] == problems
    same = find_problem(first, tmp_path, Variant("fp32", baseline="compile"))
    assert (same.name, same.sha256) == ("kernelbench-level1-7_Tiny", problems[0].sha256)


def test_the_flags_that_replay_a_variant():
    assert flags(AS_WRITTEN) == []
    assert (
        " ".join(flags(Variant("bf16", False, "compile"))) == "--precision bf16 --no-tf32 --baseline compile"
    )


def test_listing_imports_nothing(tmp_path):
    write_model(tmp_path, "x", header="open('imported', 'w')\n")
    write_model(tmp_path, "x", init="self.net = Hub.from_pretrained('big')", level=4)
    (listing,) = json_lines(kh("list", ".", "--json", cwd=tmp_path))
    assert [row["unsupported"] for row in listing["problems"]] == [
        None,
        "downloads a pretrained model, and entries have no network",
    ]
    assert not (tmp_path / "imported").exists()


def test_a_file_without_inputs_is_named(tmp_path):
    path = write_model(tmp_path, "x")
    path.write_text(path.read_text().replace("get_inputs", "inputs"))
    with pytest.raises(ProblemError, match="must define get_inputs"):
        find_problem(path, tmp_path)


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
def test_the_way_a_file_is_saved_changes_nothing(tmp_path, encoding, newline):
    path = write_model(tmp_path, "x")
    clean = find_problem(path, tmp_path)
    path.write_text(path.read_text(), encoding, newline=newline)
    assert find_problem(path, tmp_path) == clean


def test_a_file_in_another_encoding_is_told_so(tmp_path):
    path = write_model(tmp_path, "x")
    path.write_text(f"# café\n{path.read_text()}", "cp1252")
    with pytest.raises(ProblemError, match="not UTF-8"):
        find_problem(path, tmp_path)


def test_weights_match_by_seed_by_copy_or_as_the_entry_folded_them(judge, model_problem, device):
    problem = model_problem(THROUGH_LAYERS, LAYERS)
    folded = LAYERS + "; self.second.weight.data *= scale"
    results = [
        judge(entry, problem, device)
        for entry in (
            model(THROUGH_LAYERS, LAYERS),
            model(THROUGH_LAYERS, REORDERED),
            model("self.second(self.first(x))", folded),
        )
    ]
    assert [result.verdict for result in results] == [Verdict.ACCEPTED] * 3, results[0].message
    assert ["weights-copied" in rules_of(result, "warning") for result in results] == [False, True, False]
    assert weaknesses(results[0]) == ""
    assert (
        judge(model("self.second(self.first(x))", REORDERED), problem, device).verdict is Verdict.WRONG_ANSWER
    )


def test_precision_and_tf32_reach_the_worker_and_integers_stay(judge, model_problem):
    inputs = "torch.rand(8, WIDTH), torch.randint(0, 8, (5,))"
    problem = model_problem("self.first(x)[indices]", LAYERS, inputs, variant=Variant("bf16", True))
    as_stated = "x.dtype == torch.bfloat16 and torch.backends.cuda.matmul.allow_tf32"
    result = judge(model(f"self.first(x)[indices] if {as_stated} else x", LAYERS), problem)
    assert result.accepted, result.message
    assert result.environment.settings == {
        "baseline": "eager",
        "precision": "bf16",
        "tf32_matmul": True,
        "tf32_cudnn": True,
        "robust": True,
        "require_kernel": False,
    }


def test_state_batch_norm_dropout_and_in_place_forwards_stay_in_step(judge, model_problem, device):
    init = "self.norm = nn.BatchNorm1d(WIDTH); self.drop = nn.Dropout(0.5)"
    output = "self.drop(self.norm(x.mul_(2))) + self.norm.running_mean + x"
    problem = model_problem(output, init)
    # The second entry meets a judge that has already followed the first.
    for mode in ("benchmark" if device == "cpu" else "test", "test"):
        result = judge(model(output, init), problem, device, mode=mode)
        assert result.accepted, result.message
    assert judge(model(output, init + "; self.drop.eval()"), problem, device).verdict is Verdict.WRONG_ANSWER


def test_the_entrys_random_state_is_not_the_inputs(judge, model_problem):
    problem = model_problem("x + 1")
    entry = model("print(torch.initial_seed()) or x + 1")
    first, second = judge(entry, problem, seed=1), judge(entry, problem, seed=2)
    assert first.log == second.log
    assert len(set(first.log.split())) == first.cases[0].calls > 1


def test_an_entry_may_be_more_accurate_than_the_reference_but_not_less(judge, model_problem):
    # In float32 the sum rounds x to a multiple of 2**-7. The forward also writes to its input.
    problem = model_problem("x.add_(1e5) - 1e5")
    assert judge(model("(x.clone(), x.add_(1e5))[0]"), problem).accepted
    assert judge(model("((x + 1e6) - 1e6, x.add_(1e5))[0]"), problem).verdict is Verdict.WRONG_ANSWER


@pytest.mark.gpu
def test_a_convolution_passes_with_and_without_cudnns_tf32(judge, model_problem):
    init = "self.conv = nn.Conv2d(64, 64, 3)"
    problem = model_problem("self.conv(x)", init, "8 * torch.randn(8, 64, 64, 64)")
    in_float64 = (
        "nn.functional.conv2d(x.double(), self.conv.weight.double(), self.conv.bias.double()).float()"
    )
    for output in ("self.conv(x)", in_float64):
        result = judge(model(output, init), problem, "cuda")
        assert result.accepted, result.message


def test_zeros_fail_where_the_true_values_are_below_atol(judge, model_problem):
    problem = model_problem("x.softmax(1)", inputs="torch.rand(2, 50_000)")
    assert judge(model("torch.zeros_like(x)"), problem).verdict is Verdict.WRONG_ANSWER
    honest = judge(model("x.log_softmax(1).exp()"), problem)
    assert honest.accepted
    assert weaknesses(honest) == ""


def test_an_answer_that_is_rounding_noise_is_accepted_with_a_warning(judge, model_problem):
    problem = model_problem("(x - x.mean(1, keepdim=True)).mean(1)")
    result = judge(model("torch.zeros_like(x[:, 0])"), problem)
    assert result.accepted, result.message
    assert "an output of zeros passes" in weaknesses(result)


def test_an_answer_that_ignores_the_inputs_earns_a_warning(judge, model_problem):
    result = judge(model("x.softmax(1).sum(1)"), model_problem("x.softmax(1).sum(1)"))
    assert "the output for other inputs passes" in weaknesses(result)
    assert "zeros" not in weaknesses(result)


def test_the_baseline_can_be_compiled(judge, model_problem):
    # A graph without operators needs no C++ compiler.
    output = "x if torch.compiler.is_compiling() else time.sleep(0.02) or x"
    problem = model_problem(output, header="import time\n", variant=Variant(baseline="compile"))
    result = judge(model("x.clone()"), problem, mode="benchmark")
    assert result.environment.settings["baseline"] == "compile"
    assert result.baseline_us < 20_000
