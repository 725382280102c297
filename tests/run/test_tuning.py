"""Writing configs back, resuming, comparing and profiling."""

import ast
import json
import math

import pytest
from support import DOUBLE_ENTRY, DOUBLE_SETTINGS, json_lines, kh, write_problem

from harness.cli import profile_view, terminal
from harness.core.comparison import Comparison, overall_ratio, paired_ratio
from harness.core.entry import Entry
from harness.core.entry_files import write_files
from harness.core.errors import HarnessError, UsageError
from harness.core.messages import Found
from harness.core.options import Options
from harness.core.result import CaseResult, KernelTime, Launch, Profile, Result, Timing
from harness.core.tasks import Evaluate, Tune
from harness.core.verdict import Verdict
from harness.formats.catalog import describe
from harness.run.backend import DeviceDescription
from harness.run.tuning.config_table import ConfigTable
from harness.run.tuning.tuner import tune

HELION_ENTRY = """\
import helion
import helion.language as hl
import torch

SHAPE_CONFIGS = {  # für jede Form
    (4096,): helion.Config(block_sizes=[32]),  # tuned by hand
}

def twice(x):
    out = torch.empty_like(x)
    for tile in hl.tile(x.size(0)):
        out[tile] = 2 * x[tile]
    return out

KERNELS = {key: helion.kernel(twice, config=config) for key, config in SHAPE_CONFIGS.items()}
FALLBACK = helion.kernel(twice, config=helion.Config(block_sizes=[32]))

def custom_kernel(data):
    return KERNELS.get(tuple(data[0].shape), FALLBACK)(data[0])
"""
FOLDER = {
    "entry.toml": 'entry_point = "start.py::custom_kernel"\nconvention = "data"\n',
    "start.py": "from ops.twice import custom_kernel\n",
    "ops/twice.py": HELION_ENTRY,
}


@pytest.mark.parametrize("saved", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_only_the_value_changes(saved):
    tuned = ConfigTable(saved(HELION_ENTRY)).with_config((4096,), {"block_sizes": [512], "pid_type": "flat"})
    assert tuned == saved(HELION_ENTRY.replace("[32]),  #", '[512], pid_type="flat"),  #'))


@pytest.mark.parametrize("table", ["{}", "{(1,): C()}", "{  # note\n    (1,): C()  # last\n}"])
def test_a_new_shape_is_added_to_any_layout(table):
    config = {"block_sizes": [8], **{f"long_key_{number}": [None, "x"] for number in range(8)}}
    source = f"from helion import Config as C\nSHAPE_CONFIGS: dict = {table}\n"
    tuned = ConfigTable(source.encode()).with_config((2,), config).decode()
    values = eval(ast.unparse(ast.parse(tuned).body[1].value), {"C": dict})
    assert values == eval(table, {"C": dict}) | {(2,): config}
    assert tuned.count("#") == source.count("#")


@pytest.mark.parametrize(
    ("source", "words"), [("import helion\n", "no table"), ("SHAPE_CONFIGS = {}\n", "Only Helion entries")]
)
def test_a_file_that_cannot_be_tuned_says_why(source, words):
    with pytest.raises(UsageError, match=words):
        ConfigTable(source.encode())


class ScriptedGpu:
    """Its search finds one config, which is measurably faster on the first shape alone."""

    def __init__(self):
        self.searched, self.judged = [], []

    def describe(self):
        return (DeviceDescription("box", "GPU", "GPU-0"),)

    def run(self, task, on_progress):
        if isinstance(task, Evaluate):
            self.judged.append(task.entry.files)
            return Result(problem="double", submission="", verdict=Verdict.ACCEPTED, message="")
        if isinstance(task, Tune):
            self.searched.append(task.case.label)
            return Found({"block_sizes": [1024]}, 3)
        assert task.rival.files.keys() == task.entry.files.keys()
        ratio = paired_ratio("", [100.0] * 9, [80.0 if task.labels == ("N=4096",) else 99.8] * 9, on_gpu=True)
        return Comparison("", "", (ratio,), ratio)


def test_tuning_resumes_and_keeps_a_config_that_is_not_measurably_beaten(tmp_path, capsys):
    settings = DOUBLE_SETTINGS.replace("[{ N = 4096 }]", "[{ N = 4096 }, { N = 8192 }]")
    problem, gpu, steps = describe(write_problem(tmp_path / "double", settings)), ScriptedGpu(), []
    (file := tmp_path / "entry.py").write_text(HELION_ENTRY)

    def interrupt_after_a_shape(step):
        if step.kind == "note":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tune(gpu, problem, str(file), Options(), interrupt_after_a_shape)
    assert (gpu.searched, file.read_text()) == (["N=4096"], HELION_ENTRY)

    tuned = tune(gpu, problem, str(file), Options(), steps.append)
    assert gpu.searched == ["N=4096", "N=8192"]
    assert [shape.note for shape in tuned.shapes] == [
        "replaced",
        "kept: the winner was not measurably faster",
    ]
    assert file.read_text() == HELION_ENTRY.replace("[32]),  #", "[1024]),  #")
    assert (steps[0].text, capsys.readouterr()) == ("Resuming: 1 shape(s) are done.", ("", ""))


def test_a_search_that_had_no_time_for_a_config_is_left_for_the_next_run(tmp_path):
    problem, gpu, hurried = describe(write_problem(tmp_path / "double")), ScriptedGpu(), ScriptedGpu()
    hurried.run = lambda task, report: Found(None, 0) if isinstance(task, Tune) else gpu.run(task, report)
    (file := tmp_path / "entry.py").write_text(HELION_ENTRY)
    (shape,) = tune(hurried, problem, str(file), Options(), print).shapes
    assert (shape.note, shape.failed) == ("kept: the budget ran out", False)
    assert [it.note for it in tune(gpu, problem, str(file), Options(), print).shapes] == ["replaced"]


@pytest.mark.parametrize("out", [None, "copy"])
def test_a_folder_is_tuned_in_the_file_that_has_the_table(tmp_path, out):
    problem, gpu = describe(write_problem(tmp_path / "double")), ScriptedGpu()
    write_files(tmp_path / "entry", FOLDER)
    tuned = tune(gpu, problem, str(tmp_path / "entry"), Options(), print, out=out and tmp_path / out)
    changed = FOLDER | {"ops/twice.py": HELION_ENTRY.replace("[32]),  #", "[1024]),  #")}
    assert gpu.judged == [FOLDER, changed]
    assert tuned.written == tmp_path / (out or "entry") / "ops/twice.py"
    assert Entry.read(tmp_path / (out or "entry")).files == changed
    assert Entry.read(tmp_path / "entry").files == (FOLDER if out else changed)


@pytest.mark.parametrize(
    ("more", "entry", "out", "words"),
    [
        ({"old.py": HELION_ENTRY}, "", None, "old.py and ops/twice.py do"),
        ({}, "", "start.py", "--out must be a folder"),
        ({}, "ops/twice.py", "ops", "--out must be a file"),
        ({"twice.cu": "// CUDA"}, "twice.cu", None, "is CUDA"),
    ],
)
def test_tuning_refuses_before_it_searches(tmp_path, more, entry, out, words):
    problem, folder = describe(write_problem(tmp_path / "double")), tmp_path / "entry"
    write_files(folder, FOLDER | more)
    with pytest.raises(UsageError, match=words):
        tune(None, problem, str(folder / entry), Options(), print, out=out and folder / out)


def test_helions_autotuner_tries_configs_in_the_sandbox(backends, tmp_path, device):
    problem = describe(write_problem(tmp_path / "double", DOUBLE_SETTINGS.replace("4096", "256")))
    (case,) = problem.cases_of("benchmark")
    backend = backends(device, with_helion=True)
    found = backend.run(Tune(problem, Entry.from_files(FOLDER), Options(), case, 8.0))
    assert found.configs_tried > 1
    # Which config wins is up to the clock, and it may be the one in use.
    assert found.config is None or "block_sizes" in found.config


def test_an_entry_of_several_kernels_is_told_to_list_the_shape(backends, tmp_path, device):
    problem = describe(write_problem(tmp_path / "double", DOUBLE_SETTINGS.replace("4096", "256")))
    two = HELION_ENTRY + "\ndef custom_kernel(data):\n    return KERNELS[4096,](FALLBACK(data[0] / 2))\n"
    task = Tune(problem, Entry.from_files({"submission.py": two}), Options(), problem.cases[-1], 8.0)
    with pytest.raises(HarnessError, match=r"which of 2 Helion kernels to tune: give \(256,\) a row"):
        backends(device, with_helion=True).run(task)


def test_tuning_without_a_gpu_is_refused_and_changes_nothing(tmp_path):
    (tmp_path / "entry.py").write_text(HELION_ENTRY)
    finished = kh(
        "eval", write_problem(tmp_path / "double"), "entry.py", "--autotune", "--device", "cpu", cwd=tmp_path
    )
    assert (finished.returncode, (tmp_path / "entry.py").read_text()) == (3, HELION_ENTRY)
    assert "needs a GPU" in finished.stderr


def test_a_drift_that_both_share_cancels():
    first = [100.0 + 10 * step for step in range(20)]
    slower = paired_ratio("", first, [1.05 * time_us for time_us in first], on_gpu=True)
    same = paired_ratio("", first, first, on_gpu=True)
    assert (slower.ratio, slower.measurable, same.measurable) == (pytest.approx(1.05), True, False)
    assert overall_ratio([slower, same]).ratio == pytest.approx(math.sqrt(1.05))


@pytest.mark.parametrize(("factor", "measurable"), [(1.01, True), (1.004, False)])
def test_one_percent_is_measurable_on_short_shapes(factor, measurable):
    shapes = [paired_ratio("", [it] * 9, [factor * it] * 9, on_gpu=True) for it in (2, 4, 7, 10, 19)]
    assert overall_ratio(shapes, on_gpu=True).measurable is measurable


@pytest.mark.parametrize(
    ("second_us", "gap_us", "measurable"),
    [(5.1, 0.0, True), (5.1, 0.5, False), (4.1, -0.5, False), (30.0, 25.4, True)],
    ids=["slower kernel", "unlucky events", "lucky events", "host time"],
)
def test_a_small_difference_counts_only_if_the_trace_shows_it(second_us, gap_us, measurable):
    ratio = paired_ratio("", [4.6] * 9, [second_us] * 9, on_gpu=True, overhead_gap_us=gap_us)
    assert ratio.measurable is measurable


def test_two_files_end_with_a_comparison(tmp_path):
    for name in ("a.py", "b.py"):
        (tmp_path / name).write_text(DOUBLE_ENTRY)
    first, second = json_lines(
        kh("eval", write_problem(tmp_path / "double"), "a.py", "b.py", "--json", cwd=tmp_path)
    )
    (shape,) = second["comparison"]["shapes"]
    assert "comparison" not in first
    assert shape["label"] == "N=4096"
    assert shape["interval"][0] < shape["ratio"] < shape["interval"][1]


def test_profile_shows_each_kernel_and_what_binds(tmp_path):
    fill = "void at::native::vectorized_elementwise_kernel<4, at::native::FillFunctor<float>>(int)"
    launches = (Launch(fill, 7, 0.0, 1.0), Launch("[own]", 7, 2.0, 9.0))
    timing = Timing(
        (13.0,),
        13.0,
        (13.0, 13.0),
        kernel_us=11.0,
        floor_us=6.5,
        floor_kernel_us=4.0,
        bytes_moved=9_000_000,
        flops=9_000_000,
        kernels=tuple(KernelTime(launch.name, 1, launch.time_us) for launch in launches),
        profile=Profile(launches, copy_gb_per_s=2000.0, matmul_tflops=50.0),
    )
    case = CaseResult("benchmark", "N=1", {}, True, 1, timing)
    result = Result(problem="p", submission="s", verdict=Verdict.ACCEPTED, message="", cases=(case,))
    with terminal.out.capture() as captured:
        profile_view.show_profile(result)
    for words in (
        "[FillFunctor]",
        "[own]",
        "90%",
        "1,000 (50%)",
        "1.0 (2%)",
        "Memory binds",
        "2.00x the floor",
    ):
        assert words in captured.get()
    profile_view.write_chrome_trace(result, tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [(event["ts"], event["dur"]) for event in events if event["ph"] == "X"] == [(0, 1), (2, 9)]


@pytest.mark.gpu
def test_profile_mode_measures_the_ceilings(judge, tmp_path):
    result = judge(DOUBLE_ENTRY, write_problem(tmp_path / "double"), "cuda", mode="profile")
    profile = result.cases[-1].timing.profile
    assert len(profile.launches) == 1
    assert profile.copy_gb_per_s > 0
