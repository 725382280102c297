"""Small problems of our own, in GPU MODE's format."""

import json
import textwrap

import pytest
from support import json_lines, kh, rules_of

from harness.cli.evaluate import from_gpumode_form
from harness.core.errors import ProblemError, UsageError
from harness.core.options import Variant, flags
from harness.core.score import Scoring
from harness.core.verdict import Verdict
from harness.formats.catalog import describe, find_problem

TASK = """\
files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: utils.py, source: ../shared_helpers.py}
  - {name: reference.py, source: reference.py}
lang: py
description: Triple a vector.
tests:
  - {size: 33, seed: 5}
  - {size: 33, seed: 6}
  - {size: 64, seed: 7}
benchmarks:
  - {size: 512, seed: 8}
"""
HELPERS = "FACTOR = 3\n"
REFERENCE = """\
import torch
from utils import FACTOR

def generate_input(size, seed):
    generator = torch.Generator(device="cuda")
    generator.manual_seed(seed)
    x = torch.randn(size, device="cuda", generator=generator)
    return x, torch.empty_like(x)

def ref_kernel(data):
    x, out = data
    out[...] = FACTOR * x
    return out

def check_implementation(data, output):
    close = (output - ref_kernel(data)).abs().max() <= 1e-4
    return bool(close), "not three times x"
"""
ENTRY = """\
import torch
from utils import FACTOR

def custom_kernel(data):
    x, out = data
    assert x.is_cuda
    out[...] = x * torch.tensor(FACTOR, device="cuda:0").cuda().to(torch.device("cuda"))
    torch.cuda.synchronize()
    return out
"""


def write_task(sets, reference=REFERENCE, task=TASK, set_name="course", public_name="triple"):
    folder = sets / set_name / "triple_py"
    folder.mkdir(parents=True)
    (folder / "task.yml").write_text(task)
    (folder / "reference.py").write_text(textwrap.dedent(reference))
    (folder / "utils.py").write_text("FACTOR = 'an unused look-alike'\n")
    (folder.parent / "shared_helpers.py").write_text(HELPERS)
    if public_name:
        listed = {"problems": [{"directory": f"{set_name}/triple_py", "name": public_name}]}
        (sets / f"{set_name}.yaml").write_text(json.dumps(listed))
    return folder


@pytest.fixture(scope="module")
def triple(tmp_path_factory):
    return write_task(tmp_path_factory.mktemp("sets"))


def returning(expression):
    return f"import torch\n\ndef custom_kernel(data):\n    x, out = data\n    return {expression}\n"


def test_files_follow_the_mapping_and_cases_lose_their_seeds(triple):
    problem = describe(triple)
    assert problem.name == "gpumode-triple"
    assert problem.files == {"utils.py": HELPERS, "reference.py": REFERENCE}
    assert [(case.kind, case.shape) for case in problem.cases] == [
        ("test", {"size": 33}),
        ("test", {"size": 64}),
        ("benchmark", {"size": 512}),
    ]


def test_sets_without_public_names_do_not_collide(tmp_path):
    names = [describe(write_task(tmp_path, set_name=name, public_name=None)).name for name in ("a", "a_v2")]
    assert names == ["gpumode-a-triple_py", "gpumode-a_v2-triple_py"]


def test_an_entry_may_import_staged_files_name_cuda_and_write_to_its_inputs(judge, triple, device):
    result = judge(ENTRY, triple, device, mode="benchmark" if device == "cpu" else "test")
    assert result.accepted, result.message
    assert (result.speedup is not None) == (device == "cpu")
    assert "weak-problem" not in rules_of(result, "warning")


@pytest.mark.parametrize(
    ("expression", "words"),
    [("2 * x", "not three times x"), ("out", "not three times x"), ("None", "could not read it (TypeError")],
)
def test_wrong_answers_are_the_entrys_fault(judge, triple, expression, words):
    result = judge(returning(expression), triple)
    assert result.verdict is Verdict.WRONG_ANSWER
    assert words in result.message


def test_an_output_buffer_holds_nothing_of_the_judges(judge, triple):
    assert judge(returning("3 * x if out.isnan().all() else x"), triple).accepted


def test_the_published_seed_is_not_used_and_no_input_repeats(judge, tmp_path):
    global_rng = REFERENCE.replace(", generator=generator", "")
    entry = """
        seen = set()

        def custom_kernel(data):
            first = data[0][0].item()
            assert first not in seen
            seen.add(first)
            print(first)
            return 3 * data[0]
    """
    folder = write_task(tmp_path, global_rng)
    first, replayed, other = (judge(entry, folder, seed=seed) for seed in (1, 1, 2))
    assert first.accepted, first.message
    assert first.log == replayed.log != other.log


def test_a_generator_that_adds_its_seed_to_the_values_gets_a_small_one(judge, tmp_path):
    folder = write_task(tmp_path, REFERENCE.replace("generator=generator)", "generator=generator) + seed"))
    assert judge(returning("3 * x if len(x.unique()) > len(x) // 2 else x"), folder).accepted


def test_stateful_inputs_and_a_checker_that_returns_text(judge, tmp_path):
    reference = """
        import torch

        class Total(torch.nn.Module):
            def __init__(self, size):
                super().__init__()
                self.register_buffer("sum", torch.randn(size))

            def forward(self, x):
                return self.sum.add_(x)

        def generate_input(size, seed):
            return torch.randn(size).cuda(), Total(size).to("cuda")

        def ref_kernel(data):
            return data[1](data[0])

        def check_implementation(data, output):
            return "" if torch.equal(output, ref_kernel(data)) else "another total"
    """
    folder = write_task(tmp_path, reference)
    assert judge(returning("out(x)"), folder).accepted
    assert "another total" in judge(returning("out(out(x))"), folder).message


def test_outputs_below_atol_refuse_zeros_and_earn_a_warning(judge, tmp_path):
    folder = write_task(tmp_path, REFERENCE.replace("generator=generator)", "generator=generator) * 1e-7"))
    zeros = judge(returning("torch.zeros_like(x)"), folder)
    assert zeros.verdict is Verdict.WRONG_ANSWER
    assert "is zero" in zeros.message
    honest = judge(returning("3 * x"), folder)
    assert honest.accepted
    assert [it.message for it in honest.findings if it.rule == "weak-problem"] == [
        "This problem cannot tell right from wrong: the output for other inputs passes every test case."
    ]


@pytest.mark.parametrize("outcome", ["False", "1 / 0"])
def test_a_checker_that_fails_its_own_reference_is_the_problems_fault(judge, tmp_path, outcome):
    folder = write_task(tmp_path, REFERENCE.replace("bool(close)", outcome))
    assert judge(returning("3 * x"), folder).verdict is Verdict.PROBLEM_ERROR


def test_unsupported_problems_are_listed_and_judged_with_the_reason(judge, tmp_path):
    fp4 = REFERENCE + "\ndef product(a):\n    return torch._scaled_mm(a.view(torch.float4_e2m1fn_x2))\n"
    write_task(tmp_path, "import no_such_package\n" + REFERENCE, set_name="a", public_name="package")
    write_task(tmp_path, task=TASK + "multi_gpu: true\n", set_name="b", public_name="several")
    write_task(tmp_path, "def forward(x): ...\n", set_name="c", public_name="protocol")
    write_task(tmp_path, set_name="d", public_name="fine")
    assert describe(write_task(tmp_path / ".hidden", fp4)).needs.compute_capability == 10
    (listing,) = json_lines(kh("list", ".", "--json", cwd=tmp_path))
    assert [row["unsupported"] for row in listing["problems"]] == [
        "needs the Python package no_such_package, which is not installed",
        "needs several GPUs",
        "has a protocol of its own: reference.py lacks generate_input, ref_kernel, check_implementation",
        None,
    ]
    result = judge(returning("3 * x"), tmp_path / "a" / "triple_py")
    assert result.verdict is Verdict.UNSUPPORTED
    assert "no_such_package" in result.message


@pytest.mark.parametrize(
    ("task", "words"),
    [
        ("files: [", "is not valid YAML"),
        ("- a list", "must hold keys and values"),
        (TASK.replace("name: utils.py", "name: ../utils.py"), "without a folder"),
        (TASK.replace("../shared_helpers.py", "gone.py"), "Cannot read .*gone.py"),
        (TASK.replace("tests:", "tets:"), "'tests' is missing"),
        (TASK.replace("size: 64", "size: 2020-01-01"), r"'tests\[2\]' may hold only"),
    ],
)
def test_a_broken_task_file_is_named(tmp_path, task, words):
    with pytest.raises(ProblemError, match=words):
        describe(write_task(tmp_path, task=task))


@pytest.mark.parametrize("variant", [Variant(precision="fp16"), Variant(tf32=False)])
def test_kernelbench_flags_do_not_apply(triple, tmp_path, variant):
    with pytest.raises(UsageError, match=f"{flags(variant)[0]}.* applies only to a KernelBench problem"):
        find_problem(triple, tmp_path, variant)


def test_gpu_modes_own_forms(tmp_path):
    folder = write_task(tmp_path / "problems" / "clone")
    own = (str(folder), (str(folder / "submission.py"),))
    assert from_gpumode_form("test", (str(folder),), "benchmark", tmp_path) == (*own, "test")
    assert from_gpumode_form("both", (str(folder),), "test", tmp_path) == (*own, "benchmark")
    assert from_gpumode_form("triple", ("a.py",), "test", tmp_path) == ("triple", ("a.py",), "test")

    inside, outside = folder / "submission.py", tmp_path / "mine.py"
    for path in (inside, outside):
        path.write_text("#!POPCORN leaderboard triple\n" + ENTRY)
    assert from_gpumode_form(str(inside), (), "test", tmp_path / "elsewhere") == (*own, "test")
    name, files, _ = from_gpumode_form(str(outside), (), "test", tmp_path)
    assert (find_problem(name, tmp_path).origin, files) == (str(folder), (str(outside),))
    with pytest.raises(UsageError, match="no problem 'triple'"):
        from_gpumode_form(str(outside), (), "test", tmp_path / "elsewhere")


@pytest.mark.parametrize("reply", ["['too large', 'at 0']", "[]", "(1, '')", "output > 0"])
def test_a_checkers_reply_of_no_known_form_is_never_a_pass(judge, tmp_path, reply):
    folder = write_task(tmp_path, REFERENCE.replace('bool(close), "not three times x"', reply))
    result = judge(ENTRY, folder)
    assert (result.verdict, "check_implementation() returned" in result.message) == ("problem_error", True)


def test_a_checker_that_returns_none_has_passed_the_entry(judge, tmp_path):
    reference = REFERENCE.replace('bool(close), "not three times x"', 'None if close else "too far off"')
    folder = write_task(tmp_path, reference)
    assert judge(ENTRY, folder).accepted
    result = judge(returning("2 * x"), folder)
    assert result.verdict == "wrong_answer" and "too far off" in result.message


def with_benchmarks(sizes, rule=None):
    listed = "".join(f"  - {{size: {size}, seed: {seed}}}\n" for seed, size in enumerate(sizes))
    return TASK.replace("  - {size: 512, seed: 8}\n", listed) + (f"ranking_by: {rule}\n" if rule else "")


@pytest.mark.parametrize(("rule", "score"), [(None, 1), ("last", 1), ("mean", 22), ("geom", 4)])
def test_each_problem_is_scored_by_its_own_rule(tmp_path, rule, score):
    # Each shape's time is taken to be its size. One that is listed twice counts twice.
    problem = describe(write_task(tmp_path, task=with_benchmarks([1, 64, 1], rule)))
    times = [case.shape["size"] for case in problem.cases_of("benchmark")]
    assert Scoring.of(problem.cases, problem.mean).score(times) == pytest.approx(score)


def test_the_last_shape_is_the_score_and_the_others_are_still_checked(judge, tmp_path):
    folder = write_task(tmp_path, task=with_benchmarks([100_000, 8]))
    result = judge(ENTRY, folder, mode="benchmark")
    last = result.cases[-1].timing
    assert (result.score_us, result.interval_us) == (last.median_us, last.interval_us)
    assert (result.mean, result.baseline_us) == ("last", last.baseline_us)
    wrong = judge(returning("3 * x + (len(x) == 100_000)"), folder, mode="benchmark")
    assert wrong.verdict == "wrong_answer"


def test_only_records_that_another_rule_scored_turn_stale(tmp_path):
    def hashes(sizes):
        tasks = (with_benchmarks(sizes, rule) for rule in ("geom", "mean", None))
        return [describe(write_task(tmp_path / f"{sizes}{n}", task=it)).sha256 for n, it in enumerate(tasks)]

    several = hashes([8, 16])
    # The hash that it had when every problem was scored by the geometric mean.
    assert several[0] == "3946dad7e4dd44579a03aad85f82b20e74d65c1875a7e89c0085f9214196590a"
    assert len(set(several)) == 3 and len(set(hashes([8]))) == 1
    with pytest.raises(ProblemError, match=r"'ranking_by' is 'geometric'.* Choose from geom, last, mean"):
        describe(write_task(tmp_path, task=with_benchmarks([8], "geometric")))
