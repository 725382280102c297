"""Reading definitions, workloads and solutions. Nothing here starts a judge."""

import ast
import json
import math

import numpy
import pytest
import torch
from sol_support import tensor, workload, write_safetensors, write_sol, write_solution, write_trace_set

from harness.core.entry import Entry, EntryPoint
from harness.core.errors import ProblemError, UsageError
from harness.core.problem import Tolerance
from harness.formats.catalog import describe, find_problem, paths_under, read_entry
from harness.formats.sol import drawing
from harness.formats.sol.data_files import FOLDER_VARIABLE
from harness.formats.sol.workloads import Workload

STORED = {"type": "safetensors", "path": "data/set/blob/x.safetensors", "tensor_key": "x"}
VALUES = numpy.arange(1000, dtype="float32").reshape(10, 100)
RUN = "def run(x, scale):\n    return scale * x\n"


def test_each_workload_is_a_test_and_a_benchmark(tmp_path):
    workloads = workload(3), workload(3), workload(5), workload(7, max_atol=0.5)
    problem = describe(write_sol(tmp_path, *workloads))
    assert (problem.name, problem.title, problem.inputs) == (
        "sol-007_scale_rows",
        "scale rows",
        ("x", "scale"),
    )
    for kind in ("test", "benchmark"):
        assert [case.label for case in problem.cases_of(kind)] == ["rows=3", "rows=5", "rows=7"]
    tolerances = [problem.check.for_case(case).tolerance_for("float32") for case in problem.cases_of("test")]
    assert tolerances == [Tolerance(0.01, 0.01), Tolerance(0.01, 0.01), Tolerance(0.01, 0.5)]
    assert "`x: float32[rows, width]`" in problem.statement
    assert describe(tmp_path / "definition.json").sha256 == problem.sha256


def test_workloads_with_the_same_axes_are_told_apart(tmp_path):
    workloads = workload(scale=1.5), workload(scale=2.5), workload(scale=2.5, max_atol=1)
    assert [case.label for case in describe(write_sol(tmp_path, *workloads)).cases_of("test")] == [
        "rows=10 scale=1.5",
        "rows=10 scale=2.5 workload=2",
        "rows=10 scale=2.5 workload=3",
    ]


def test_the_hash_follows_what_decides_a_verdict(tmp_path):
    def hash_of(*workloads, **changes):
        return describe(write_sol(tmp_path, *workloads, **changes)).sha256

    assert hash_of() == hash_of(workload() | {"uuid": "other"}, description="Other words.")
    changed = [workload(11), workload(scale=2), workload(max_rtol=1), workload(required_match_ratio=0.9)]
    assert len({hash_of(), hash_of(reference=RUN), *map(hash_of, changed)}) == 6


def test_problems_are_found_in_a_tree_and_by_name(tmp_path):
    folder, file = write_sol(tmp_path / "problems/L1/7"), write_trace_set(tmp_path / "problems/traces")
    write_solution(tmp_path / "problems/traces/solutions/ours.json", RUN)
    assert list(paths_under(tmp_path / "problems")) == [folder, file]
    assert find_problem("sol-007_scale_rows", tmp_path).origin == str(folder)
    assert [case.label for case in find_problem("flashinfer-007_scale_rows", tmp_path).cases] == [
        "rows=10"
    ] * 2


def test_a_definition_saved_with_sorted_keys_is_refused(tmp_path):
    for file in (write_sol(tmp_path / "sol") / "definition.json", write_trace_set(tmp_path / "traces")):
        file.write_text(json.dumps(json.loads(file.read_text()), sort_keys=True))
        with pytest.raises(ProblemError, match=r"lists 'scale', 'x', but run\(\) takes 'x', 'scale'"):
            describe(file)
    # FlashInfer-Bench does not ask for the same names.
    assert describe(write_trace_set(tmp_path, reference="def run(a, b): return a")).inputs == ("x", "scale")


def test_loading_compares_no_workload_with_every_other(tmp_path, monkeypatch):
    compared = []
    monkeypatch.setattr(Workload, "__eq__", lambda self, other: compared.append(self) or False)
    assert len(describe(write_sol(tmp_path, *map(workload, [*range(50)] * 2))).cases_of("test")) == 50
    assert len(compared) <= 100


def test_a_name_cannot_leave_the_workspace(tmp_path):
    assert describe(write_sol(tmp_path, name="../../a b\x1b")).name == "sol-.._.._a_b_"


def _width(expression):
    return {"axes": {"rows": {"type": "var"}, "width": {"type": "expr", "expression": expression}}}


@pytest.mark.parametrize(
    ("line", "changes", "said"),
    [
        (workload() | {"axes": {}}, {}, "workload.jsonl, line 1: The axis 'rows' is unbound"),
        (workload(), {"outputs": {"y": tensor("depth")}}, "the shape of 'y' has the unbound axis 'depth'"),
        (workload(), _width("rows * depth"), "the axis 'depth' is unbound"),
        (workload(), _width("rows / 4"), "2.5 is not a size"),
        (workload(), _width("rows // 0"), "by zero"),
        (workload(), _width("9 ** 9 ** 9"), "has no value"),
        (workload(), _width("__import__('os').getpid()"), "only numbers, axes and"),
        (workload(-1), {}, r"line 1 is not a workload: .* >= 0 - at `\$.axes"),
        (workload(x={"type": "custom"}), {}, "has no .custom_inputs_entrypoint"),
        (workload(x={"type": "scalar"}), {}, "the scalar input 'x' has no .value"),
        (workload(required_match_ratio=98), {}, "required_match_ratio"),
        (workload(), {"inputs": {"x": tensor("rows", dtype="float")}}, "is not a definition: .*'float'"),
        (workload(), {"reference": "def run(:"}, "The reference in .*definition.json, line 1"),
        (workload(), {"reference": "x = 1"}, "must define the function 'run'"),
        (workload(), {"custom_inputs_entrypoint": "make"}, "must define the function 'make'"),
        (workload(), {"reference": "def run(x): 0"}, r"lists 'x', 'scale', but run\(\) takes 'x'\."),
        (workload(), {"reference": "def run(a, b): 0"}, "Give them the same names"),
        (
            workload(),
            {"outputs": dict.fromkeys("ab", tensor("rows")), "reference": "def run(x, scale): return b, a"},
            r"\"outputs\" lists 'a', 'b', but run\(\) returns 'b', 'a'",
        ),
    ],
)
def test_a_broken_problem_gets_one_line_that_names_the_cause(tmp_path, line, changes, said):
    with pytest.raises(ProblemError, match=said) as caught:
        describe(write_sol(tmp_path, line, **changes))
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "said"),
    [(None, "Cannot read .*workload.jsonl"), ("\n", "no workload"), ("\n{", "line 2 is not valid")],
)
def test_a_definition_needs_its_workloads(tmp_path, text, said):
    file = write_sol(tmp_path) / "workload.jsonl"
    file.unlink() if text is None else file.write_text(text)
    with pytest.raises(ProblemError, match=said):
        describe(tmp_path)


def test_a_data_file_is_found_where_its_own_harness_looks(tmp_path, monkeypatch):
    monkeypatch.delenv(FOLDER_VARIABLE, raising=False)
    folder = write_sol(tmp_path / "clone/data/benchmark/L1/7", workload(x=STORED))
    assert (
        "needs the data file 'data/set/blob/x.safetensors', which is missing"
        in describe(folder).needs.obstacle
    )
    hashes = set()
    for place in (
        folder / "x.safetensors",
        tmp_path / "clone" / STORED["path"],
        tmp_path / "set/blob/x.safetensors",
    ):
        monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path / "set"))
        write_safetensors(place, "x", VALUES)
        assert describe(folder).needs.obstacle is None
        hashes.add(describe(folder).sha256)
        place.unlink()
    write_safetensors(place, "x", VALUES + 1)
    assert len(hashes) == 1
    assert describe(folder).sha256 not in hashes
    place.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in describe(folder).needs.obstacle


@pytest.mark.parametrize(
    ("key", "values", "kept", "said"),
    [
        ("y", VALUES, slice(None), "holds no tensor 'x'"),
        ("x", VALUES[:5], slice(None), r"is float32\[5, 100\], but the workload needs float32\[10, 100\]"),
        ("x", VALUES, slice(-1), "ends in the middle of 'x'"),
        ("x", VALUES, slice(8, None), "is not a safetensors file"),
    ],
)
def test_a_data_file_must_suit_the_workload(tmp_path, key, values, kept, said):
    write_safetensors(file := tmp_path / "x.safetensors", key, values)
    file.write_bytes(file.read_bytes()[kept])
    with pytest.raises(ProblemError, match=said):
        describe(write_sol(tmp_path, workload(x=STORED)))


def test_what_no_tolerance_or_card_can_judge_is_unsupported(tmp_path):
    assert "many right answers" in describe(write_trace_set(tmp_path, op_type="sampling")).needs.obstacle
    fp4 = "import einops\ndef run(x, scale):\n    return torch._scaled_mm(x.view(torch.float4_e2m1fn_x2))\n"
    needs = describe(write_sol(tmp_path / "p", reference=fp4)).needs
    assert (needs.packages, needs.compute_capability) == (("einops",), 10)


@pytest.mark.parametrize(
    ("name", "description", "holds"),
    [
        ("input_layernorm2_weight", "", lambda it: (it == 1).all()),
        ("norm_bias", "", lambda it: (it == 0).all()),
        ("attention_mask", "", lambda it: it.tril().eq(0).all() and (it < -1e38).sum() == 64 * 63 / 2),
        ("m", "A causal attention mask", lambda it: it[0, 1] < -1e38),
        ("keep_mask", "Binary", lambda it: it.unique().tolist() == [0, 1]),
        ("cos_cached", "", lambda it: it.abs().max() <= 1 and it.mean() > 0.5),
        ("rope_sin", "", lambda it: it.abs().max() <= 1 and it.mean().abs() < 0.1),
        ("norm_rstd2", "", lambda it: it.min() >= 0.1),
        ("A_log", "", lambda it: it.min() >= -5 and it.max() <= -1),
        ("A_cumsum", "", lambda it: (it.diff() <= 0).all() and it.min() < -1),
        ("p", "The output of a softmax", lambda it: torch.allclose(it.sum(-1), torch.ones(64))),
        ("up_proj_weight", "", lambda it: math.isclose(it.std(), 1 / 8, rel_tol=0.1)),
        ("weighted", "", lambda it: math.isclose(it.std(), 1, rel_tol=0.1)),
    ],
)
def test_a_random_input_is_drawn_by_its_name(name, description, holds):
    torch.manual_seed(0)
    assert holds(drawing.by_name(name, description, torch.empty(64, 64)))


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [(torch.int8, -128, 127), (torch.int32, -1024, 1023), (torch.float8_e4m3fn, -2, 2)],
)
def test_integers_and_float8_are_drawn_by_their_dtype(dtype, low, high):
    values = drawing.by_name("norm_weight", "", torch.empty(1 << 16, dtype=dtype))
    assert (values.dtype, values.float().min(), values.float().max()) == (dtype, low, high)


def test_a_solution_is_an_entry_that_can_be_stored(tmp_path):
    (tmp_path / "helper.py").write_text("FACTOR = 1\n")
    sources = {"./src/kernel.py": RUN, "src/__init__.py": "", "helper.py": None}
    entry = read_entry(write_solution(tmp_path / "s.json", sources, "src/kernel.py::run"))
    assert entry.entry_point == EntryPoint("run", "destination", "src/kernel.py")
    assert (entry.source, entry.files["helper.py"]) == (RUN, "FACTOR = 1\n")
    assert Entry.from_files(entry.files, entry.path) == entry
    returning = read_entry(write_solution(tmp_path / "S.JSON", RUN, destination_passing_style=False))
    assert returning.entry_point.convention == "arguments"


@pytest.mark.parametrize(
    ("sources", "entry_point", "said"),
    [
        ({"kernel.py": RUN, "../secret.py": None}, "kernel.py::run", "leaves the entry's folder"),
        ({"kernel.py": RUN, "a/../../b.py": "x"}, "kernel.py::run", "leaves the entry's folder"),
        ({"kernel.py": RUN, "/tmp/b.py": "x"}, "kernel.py::run", "leaves the entry's folder"),
        ({"kernel.py": RUN, "link.py": None}, "kernel.py::run", "'link.py' is reached through a link"),
        ({"kernel.py": RUN, "up/secret.py": ""}, "kernel.py::run", "is reached through a link"),
        ({"kernel.py": RUN}, "../secret.py::run", "is not one of its sources"),
        ({"kernel.py": RUN}, "kernel.py", "FILE::FUNCTION"),
        ({"kernel.py": None}, "kernel.py::run", "no such file lies beside"),
        ({"kernel.py": RUN, "./kernel.py": RUN}, "kernel.py::run", "twice"),
        ({"kernel.h": "int run();"}, "kernel.h::run", "no C.. or CUDA source"),
        ({"kernel.py": "#" * (3 << 20)}, "kernel.py::run", "larger than the limit"),
        ({f"{n}.py": "#" for n in range(300)}, "0.py::run", "more than the limit"),
    ],
)
def test_a_bad_solution_gets_one_line_that_names_the_cause(tmp_path, sources, entry_point, said):
    path = write_solution(tmp_path / "mine/s.json", sources, entry_point)
    (tmp_path / "secret.py").write_text(RUN)
    (path.parent / "link.py").symlink_to("../secret.py")
    (path.parent / "up").symlink_to("..")
    with pytest.raises(UsageError, match=said) as caught:
        read_entry(path)
    assert str(path) in str(caught.value)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("contents", "said"),
    [(b"{", "not valid JSON"), (json.dumps({"spec": 1}).encode(), "not a solution"), (b"\xff", "UTF-8")],
)
def test_other_json_is_no_solution(tmp_path, contents, said):
    (tmp_path / "s.json").write_bytes(contents)
    with pytest.raises(UsageError, match=said):
        read_entry(tmp_path / "s.json")


def _build_arguments(tmp_path, sources, **spec):
    entry = read_entry(write_solution(tmp_path / "s.json", sources, "main.cpp::go", **spec))
    call = next(it for it in ast.walk(ast.parse(entry.source)) if isinstance(it, ast.Call) and it.keywords)
    return ast.unparse(call.func), {it.arg: ast.literal_eval(it.value) for it in call.keywords}


def test_cpp_is_built_as_its_specification_says(tmp_path):
    sources = {"main.cpp": "// main", "it's.cu": "cuLaunchKernel(f);", "parts/included.cu": "//", "a.h": "//"}
    flags = ['-DTEXT=")\nimport os#"']
    function, given = _build_arguments(tmp_path, sources, compile_options={"cflags": flags})
    assert (function, given["sources"], given["extra_cflags"]) == ("load", ["main.cpp", "it's.cu"], flags)
    assert (given["extra_cuda_cflags"], given["extra_ldflags"]) == (["-O3", "--use_fast_math"], ["-lcuda"])
    given = _build_arguments(tmp_path, {"main.cpp": "cudaMalloc(p);"})[1]
    assert given["extra_cuda_cflags"] == given["extra_ldflags"] == []
    function, given = _build_arguments(tmp_path, sources, language="cuda")
    assert (function, given["cuda_files"]) == ("tvm_ffi.cpp.build", ["it's.cu", "parts/included.cu"])
