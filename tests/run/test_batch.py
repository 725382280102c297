"""`kh batch` in this process, over a pool whose verdicts the entries dictate."""

import dataclasses
import json
import os
import shlex
from unittest import mock

import pytest
from support import write_problem

from harness.cli.main import kh
from harness.cli.place import Place
from harness.core.entry import Entry
from harness.core.errors import HarnessError, UsageError
from harness.core.options import Options, Variant
from harness.core.result import CaseResult, Environment, Timing
from harness.core.verdict import Verdict
from harness.run.backend import Backend, DeviceDescription
from harness.run.batch.results_file import ResultsFile
from harness.run.batch.resume import settings_of
from harness.run.evaluation import unjudged

KERNELBENCH_PROBLEM = """\
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return {factor} * x

def get_inputs():
    return [torch.randn(8)]

def get_init_inputs():
    return []
"""


class DictatedPool(Backend):
    """An entry is a verdict, and then perhaps a speed-up."""

    def __init__(self):
        self.judged, self.options, self.fields = [], [], {}
        self.device = "CPU A"

    def describe(self):
        return (DeviceDescription("here", self.device, None),)

    def capacity(self):
        return 1

    def close(self):
        """It is opened again by the next run."""

    def run(self, task):
        problem, submission, options = task.problem, task.entry, task.options
        verdict, *speedup = submission.source.split()
        if verdict == "outage":
            raise HarnessError("The cluster is gone.")
        self.judged.append((problem, submission.path))
        self.options.append(options)
        return dataclasses.replace(
            unjudged(HarnessError("As dictated."), problem, submission, options),
            verdict=Verdict(verdict),
            score_us=1.0 if speedup else None,
            baseline_us=float(*speedup) if speedup else None,
            environment=Environment(settings={"baseline": problem.variant.baseline}),
            **self.fields.get(os.path.basename(submission.path), {}),
        )


class Workspace:
    def __init__(self, folder, capsys):
        self.folder, self.capsys, self.pool = folder, capsys, DictatedPool()
        self.jobs, self.out = folder / "jobs.jsonl", folder / "out.jsonl"
        for name in ("double", "other"):
            write_problem(folder / "problems" / name)

    def job(self, job_id, entry="accepted", problem="double", **keys):
        (self.folder / f"{job_id}.py").write_text(entry)
        return json.dumps({"id": job_id, "problem": problem, "submission": f"{job_id}.py", **keys})

    def write_jobs(self, *lines):
        self.jobs.write_text("\n".join(lines) + "\n")

    def run(self, *options, jobs=None, out=None, as_json=True):
        self.pool.judged.clear()
        arguments = ["batch", jobs or self.jobs, "--out", out or self.out, *options, *["--json"] * as_json]
        self.status = kh.main(list(map(str, arguments)), standalone_mode=False)
        stdout, self.stderr = self.capsys.readouterr()
        return json.loads(stdout) if as_json else stdout

    def results(self):
        return [(line["id"], line["verdict"]) for line in map(json.loads, self.out.read_text().splitlines())]


@pytest.fixture
def space(tmp_path, monkeypatch, capsys):
    made = Workspace(tmp_path, capsys)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Place, "open_backend", lambda *arguments, **options: made.pool)
    return made


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_jobs_read_the_same_however_they_were_saved(space, encoding, line_end):
    lines = [
        "",
        space.job("a"),
        "  ",
        "\ufeff" + space.job(7),
        "nonsense",
        space.job("é").replace("\\u00e9", "é"),
    ]
    space.jobs.write_bytes(line_end.join(lines).encode(encoding))
    (complaint,) = space.run()["skipped"]
    assert "line 5: it is not JSON" in complaint
    assert space.results() == [("a", "accepted"), (7, "accepted"), ("é", "accepted")]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b"[1]", "not a JSON object"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"id": "\xff"}', "not UTF-8"),
        (b'{"id": "x", "problem": "double", "submision": "a.py"}', "no 'submission', only 'submision'"),
        (b'{"problem": "double", "submission": "a.py"}', "no 'id'"),
        (b'{"id": true, "problem": "double", "submission": "a.py"}', "a string or a whole number"),
        (b'{"id": "x", "problem": 3, "submission": "a.py"}', "'problem' must be a string"),
        (b'{"id": "x", "problem": "double", "submission": ""}', "'submission' must be a string"),
        (b'{"id": "x", "problem": "double", "submission": "a.py", "robust": "no"}', "true or false"),
        (b'{"id": "x", "problem": "double", "submission": "a.py", "tolerance": NaN}', "from 0 to"),
        (b'{"id": "x", "problem": "double", "submission": "a.py", "tolerance": true}', "from 0 to"),
        (b'{"id": "a", "problem": "other", "submission": "b.py"}', "'a' is already used on line 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_named_and_the_rest_run(space, line, reason):
    space.jobs.write_bytes(b"\n".join([space.job("a").encode(), line, space.job("b").encode()]))
    space.run()
    assert "line 2: " in space.stderr and reason in space.stderr
    assert (space.results(), space.status) == ([("a", "accepted"), ("b", "accepted")], 2)


def test_a_file_without_a_job_is_refused(space):
    space.jobs.write_text(f"[\n{space.job('a')},\n]")
    with pytest.raises(UsageError, match="holds no job"):
        space.run()
    assert not space.out.exists()


def test_jobs_may_come_from_a_pipe(space):
    reading, writing = os.pipe()
    os.write(writing, space.job("a").encode())
    os.close(writing)
    assert space.run(jobs=f"/dev/fd/{reading}")["verdicts"] == {"accepted": 1}
    os.close(reading)


def test_paths_are_tried_beside_the_jobs_and_then_here(space):
    space.write_jobs(space.job("both", "wrong_answer"), space.job("here"))
    (space.folder / "sub" / "double").mkdir(parents=True)
    (space.folder / "sub" / "both.py").write_text("timeout")
    space.run(jobs=space.jobs.rename(space.folder / "sub" / "jobs.jsonl"))
    assert (space.results(), space.status) == ([("both", "timeout"), ("here", "accepted")], 1)


def test_what_was_never_judged_is_tried_again_and_not_doubled(space):
    broken = write_problem(space.folder / "problems" / "broken", reference="def (")
    space.write_jobs(
        space.job("flaky", "harness_error"),
        space.job("missing"),
        space.job("wrong", "wrong_answer"),
        space.job("unsupported", "unsupported"),
        space.job("broken", problem="broken"),
        space.job("unknown", problem="nul\0"),
    )
    (space.folder / "missing.py").unlink()
    assert space.run()["verdicts"] == {
        "wrong_answer": 1,
        "unsupported": 1,
        "problem_error": 1,
        "harness_error": 3,
    }
    assert "There is no file 'missing.py'" in space.stderr and space.status == 3

    space.job("flaky"), space.job("missing"), space.job("unsupported")
    (broken / "reference.py").write_text("def reference(x): ...")
    space.out.chmod(0o640)
    (link := space.folder / "link").symlink_to(space.out)
    assert space.run(out=link)["resumed"] == 1
    assert space.results() == [
        ("wrong", "wrong_answer"),
        *((name, "accepted") for name in ("flaky", "missing", "unsupported", "broken")),
        ("unknown", "harness_error"),
    ]
    assert link.is_symlink() and space.out.stat().st_mode & 0o777 == 0o640


def test_it_resumes_from_a_cut_at_any_point(space):
    space.write_jobs(space.job("a", "accepted 2"), space.job("b", "wrong_answer"))
    summary, whole = space.run(), space.out.read_bytes()
    first_end = whole.index(b"\n")
    for cut in [
        *range(10),
        *range(first_end - 2, first_end + 10),
        *range(0, len(whole), 211),
        len(whole) - 1,
    ]:
        space.out.write_bytes(whole[:cut])
        complete = (cut >= first_end) + (cut >= len(whole) - 1)
        assert space.run() == summary | {"resumed": complete}
        assert space.results() == [("a", "accepted"), ("b", "wrong_answer")]
        assert len(space.pool.judged) == 2 - complete
    space.out.write_bytes(whole[: first_end + 1] + bytes(100))
    assert space.run()["resumed"] == 1 and len(space.results()) == 2


def test_blank_lines_among_the_results_are_passed_over(space):
    space.write_jobs(space.job("a"), space.job("b"))
    space.run()
    space.out.write_text(space.out.read_text().replace("\n", "\n\n"))
    assert space.run()["resumed"] == 2


def test_a_failed_cluster_stops_the_batch_without_a_verdict(space):
    space.write_jobs(space.job("a"), space.job("b", "outage"), space.job("c"))
    with pytest.raises(HarnessError, match="cluster is gone"):
        space.run()
    assert space.results() == [("a", "accepted")]
    assert "1 of 3 results" in space.capsys.readouterr().err


def test_results_of_other_jobs_are_kept_but_not_counted(space):
    space.write_jobs(space.job("a", "harness_error"))
    space.run()
    space.write_jobs(space.job("b"))
    assert space.run()["verdicts"] == {"accepted": 1}
    assert space.results() == [("a", "harness_error"), ("b", "accepted")]


def test_an_edited_entry_keeps_its_result_with_a_warning(space):
    space.write_jobs(space.job("a"), space.job("b"))
    space.run()
    space.job("b", "wrong_answer")
    assert space.run()["verdicts"] == {"accepted": 2}
    assert "changed since these jobs were judged: 'b'." in space.stderr


def test_times_by_an_earlier_method_are_summed_up_but_never_mixed_with_new_ones(space):
    space.pool.fields["a.py"] = {"timing_method": 0}
    space.write_jobs(first := space.job("a", "accepted 2"))
    space.run()
    assert space.run()["resumed"] == 1
    space.write_jobs(first, space.job("b", "accepted 2"))
    with pytest.raises(UsageError, match="earlier timing method"):
        space.run()
    assert space.results() == [("a", "accepted")]


def test_it_does_not_resume_another_experiment(space):
    space.write_jobs(space.job("a"))
    space.run()
    for options in (["--mode", "test"], ["--baseline", "compile"]):
        with pytest.raises(UsageError, match=f"would judge it with {' '.join(options)}"):
            space.run(*options)
    space.pool.device = "GPU B"
    with pytest.raises(UsageError, match="judged on CPU A, and this batch would judge it on GPU B"):
        space.run()
    space.pool.device = "CPU A"
    assert space.run("--timeout", "180", "--require-sandbox")["resumed"] == 1
    space.write_jobs(space.job("a", problem="other"))
    with pytest.raises(UsageError, match="judged on double"):
        space.run()


@pytest.mark.parametrize(
    "contents",
    [
        "notes",
        "{\n",
        '{"name": "unfinished',
        "{job}",
        "{job}\n",
        "{result}notes\n",
        '{"id": "c\n{result}',
        '{result}{"id": "c\n{result}',
        "[1]\n",
        "{no id}",
        "{later}",
    ],
)
def test_a_file_that_is_not_ours_is_left_alone(space, contents):
    space.write_jobs(space.job("a"))
    space.run()
    result = space.out.read_text()
    parts = {
        "{job}": space.job("a"),
        "{result}": result,
        "{no id}": result.replace('"id"', '"name"', 1),
        "{later}": result.replace('"schema": 1', '"schema": 2'),
    }
    for name, part in parts.items():
        contents = contents.replace(name, part)
    space.out.write_text(contents)
    with pytest.raises(UsageError, match="left as it is"):
        space.run()
    assert space.out.read_text() == contents


def test_the_output_is_an_ordinary_file_of_its_own(space):
    space.write_jobs(space.job("a"))
    os.link(space.jobs, space.folder / "alias")
    for out, reason in (("alias", "the jobs file itself"), ("problems", "ordinary")):
        with pytest.raises(UsageError, match=reason):
            space.run(out=out)


def test_a_second_batch_is_refused_even_after_a_rewrite(space):
    space.write_jobs(space.job("a"), space.job("b"))
    space.run()
    with ResultsFile(space.out) as first:
        for dropped_lines in (set(), {1}):
            first.mend(dropped_lines)
            with pytest.raises(UsageError, match="Another batch"):
                space.run()
    assert space.results() == [("b", "accepted")]


def test_fast_p_is_strict_and_counts_problems(space):
    entries = ["accepted 1", "accepted 2", "accepted 4", "wrong_answer"]
    space.write_jobs(*map(space.job, range(4), entries), space.job("o", "accepted 0.5", "other"))
    summary = space.run()
    assert summary["fast_p"] == {"0": 0.875, "0.5": 0.375, "0.8": 0.375, "1": 0.25, "1.5": 0.25, "2": 0.125}
    assert summary["best_fast_p"] == {"0": 1.0, "0.5": 0.5, "0.8": 0.5, "1": 0.5, "1.5": 0.5, "2": 0.5}
    assert summary["geometric_mean_speedup"] == pytest.approx(2**0.5)
    shown = space.run(as_json=False)
    assert "87.5%" in shown and "1.41x, over 4 timed results" in shown


def test_the_summary_says_what_weak_problems_contributed(space):
    space.write_jobs(
        space.job("sound", "accepted 2"),
        space.job("fragile", "accepted 8"),
        space.job("close", "wrong_answer"),
        space.job("far", "wrong_answer"),
        space.job("zeros", "accepted 256", "other"),
        space.job("beside", "accepted 16", "other"),
    )
    space.pool.fields = {
        "fragile.py": {"failed_draws": ("negative inputs",)},
        "close.py": {"passing_tolerance": 0.01},
        "zeros.py": {"trivial_answers": ("zeros",)},
    }
    summary = space.run()
    assert (summary["fast_p"]["1"], summary["robust_fast_p"]["1"]) == (0.75, 0.625)
    counts = ("failed_other_draws", "missed_by_rounding", "timed_on_trivial_problems")
    assert [summary[key] for key in counts] == [1, 1, 2]
    assert summary["geometric_mean_speedup"] == pytest.approx(16)
    assert summary["nontrivial_geometric_mean_speedup"] == pytest.approx(4)
    shown = space.run(as_json=False)
    assert "62.5%" in shown and "2 of them came from" in shown and "the others is 4.00x" in shown


def test_the_summary_keeps_the_published_figure_when_another_draw_refuses_an_entry(space):
    space.write_jobs(space.job("sound", "accepted 1.2"), space.job("fragile", "wrong_answer"))
    case = CaseResult("benchmark", "N=1", {}, True, 3, Timing((1.0,), 1.0, (1.0, 1.0), baseline_us=1.8))
    space.pool.fields = {"fragile.py": {"failed_draws": ("negative inputs",), "cases": (case,)}}
    summary = space.run()
    assert list(summary["fast_p"].values()) == list(summary["robust_fast_p"].values()) == [0.5] * 4 + [0, 0]
    assert list(summary["no_robust_fast_p"].values()) == [1] * 4 + [0.5, 0]
    assert (summary["failed_other_draws"], summary["timed"]) == (1, 1) and space.pool.options[0].robust
    assert "as with --no-robust" in space.run(as_json=False)


def test_a_jobs_keys_override_the_batchs_options(space):
    own = {"robust": False, "require_kernel": True, "plain_build": True, "tolerance": 0}
    space.write_jobs(space.job("a", robust=None), space.job("b", **own))
    space.run("--robust", "--tolerance", "1e-2")
    switches = [(it.robust, it.require_kernel, it.plain_build) for it in space.pool.options]
    assert switches == [(True, False, False), (False, True, True)]
    assert [problem.check.tolerance_for("float32").atol for problem, _ in space.pool.judged] == [0.01, 0]
    assert space.run("--robust", "--tolerance", "0.01")["resumed"] == 2


@pytest.mark.parametrize(
    ("flags", "keys"),
    [
        (["--no-robust"], {"robust": False}),
        (["--timeout", "5.0"], {"timeout_s": 5}),
        (["--memory-gb", "2.0"], {"memory_gb": 2}),
        (["--seed", "0"], {"seed": 0}),
        (["--no-static-checks"], {"static_checks": False}),
        (["--strict-configs"], {"strict_configs": True}),
        (["--plain-build"], {"plain_build": True}),
        (["--require-kernel"], {"require_kernel": True}),
        (["--tolerance", "1.0"], {"tolerance": 1}),
    ],
)
def test_it_does_not_resume_under_other_options(space, flags, keys):
    space.write_jobs(space.job("a", "rule_violation"))
    space.run()
    with pytest.raises(UsageError, match=f"would judge it with {' '.join(flags)}"):
        space.run(*flags)
    space.out.unlink()
    space.run(*flags)
    with pytest.raises(UsageError, match=f"was judged with {' '.join(flags)}"):
        space.run()
    space.write_jobs(space.job("a", "rule_violation", **keys))
    assert space.run()["resumed"] == 1


def test_a_line_without_settings_is_held_to_what_it_shows(space):
    space.write_jobs(space.job("fragile"), space.job("slow", "timeout"))
    space.pool.fields = {"fragile.py": {"failed_draws": ("negative inputs",)}}
    space.run("--no-robust")
    lines = [json.loads(line) for line in space.out.read_text().splitlines()]
    for line in lines:
        del line["settings"]
        line["environment"] |= {"device": "CPU A", "device_type": "cpu"}
    space.out.write_text("".join(json.dumps(line) + "\n" for line in lines))
    with pytest.raises(UsageError, match="was judged with --no-robust"):
        space.run()
    assert space.run("--no-robust")["resumed"] == 1 and len(space.pool.judged) == 1
    space.pool.device = "GPU B"
    with pytest.raises(UsageError, match="'fragile' was judged on CPU A"):
        space.run("--no-robust")


def test_speeds_that_were_not_measured_are_not_reported_as_zero(space):
    space.write_jobs(space.job("a"))
    summary = space.run("--mode", "test")
    assert (summary["fast_p"]["0"], summary["fast_p"]["1"], summary["geometric_mean_speedup"]) == (
        1,
        None,
        None,
    )
    assert space.status == 0


def test_a_result_keeps_its_jobs_own_keys_and_the_code_of_its_reply(space):
    code = "def custom_kernel(data):\n    return data[0]\n"
    notes = {"model": "é", "turn": 2, "verdict": "mine", "cost": float("nan"), "tags": [{"a": 1}]}
    reply = {"id": 1, "problem": "double", "reply": f"Here:\n```python\n{code}```", "seed": 3, **notes}
    space.write_jobs(json.dumps(reply), space.job(2, source="run 3"))
    space.pool.run = lambda task: unjudged(HarnessError("No."), task.problem, task.entry, task.options)
    space.run()
    first, second = map(json.loads, space.out.read_text().splitlines())
    assert (first["notes"], first["verdict"]) == (notes | {"cost": None}, "harness_error")
    assert first["files"]["submission.py"].strip() == code.strip()
    assert (second["notes"], second["files"]) == ({"source": "run 3"}, {"submission.py": "accepted"})


def test_a_replay_names_the_workspace_and_a_copy_of_each_file(space, monkeypatch):
    files = {"submission.py": "wrong_answer", "parts/a.py": "x = 1"}
    space.write_jobs(json.dumps({"id": "../a", "problem": "double", "source": files}))
    space.pool.fields["submission.py"] = {"replay": "kh eval double submission.py --seed 1"}
    monkeypatch.chdir(space.folder / "problems" / "other")
    space.run("--root", space.folder)
    _, _, problem, entry, *options = shlex.split(json.loads(space.out.read_text())["replay"])
    assert (problem, options) == ("double", ["--seed", "1", "--root", str(space.folder)])
    assert Entry.read(entry).files == files


def test_a_verdict_is_kept_when_its_replay_cannot_be_saved(space):
    space.write_jobs(json.dumps({"id": 1, "problem": "double", "source": "wrong_answer"}))
    space.pool.fields["submission.py"] = {"replay": "kh eval double submission.py --seed 1"}
    (space.folder / "out.jsonl.replay").write_text("in the way")
    space.run()
    assert space.results() == [(1, "wrong_answer")] and json.loads(space.out.read_text())["replay"] is None


def test_a_kernelbench_run_directory(space):
    level, run = space.folder / "clone/KernelBench/level1", space.folder / "clone/runs/first"
    level.mkdir(parents=True), run.mkdir(parents=True)
    for number in (1, 2, 3, 10):
        (level / f"{number}_Scale.py").write_text(KERNELBENCH_PROBLEM.format(factor=number))
    for number, entry in ((10, "accepted 3"), (2, "wrong_answer"), (99, "accepted")):
        (run / f"level_1_problem_{number}_sample_0_kernel.py").write_text(entry)
    (run / "level_1_problem_2_sample_0_prompt.txt").write_text("Write a kernel.")
    (run / "generation_config.yaml").write_text("precision: bf16\nsubset: !!python/tuple [null, null]\n")

    summary = space.run(jobs=run)
    assert space.results() == [
        ("level_1_problem_2_sample_0", "wrong_answer"),
        ("level_1_problem_10_sample_0", "accepted"),
    ]
    problem = space.pool.judged[1][0]
    assert problem.variant.precision == "bf16" and "10 * x" in "".join(problem.files.values())
    assert (summary["problems"], summary["problems_without_entry"], summary["fast_p"]["1"]) == (4, 2, 0.25)
    assert "level 1 has no problem 99" in space.stderr

    moved = run.rename(space.folder / "moved")
    with pytest.raises(UsageError, match="--problems"):
        space.run(jobs=moved)
    for problems in (level, level.parent, level.parent.parent):
        assert space.run("--problems", problems, jobs=moved)["resumed"] == 2
    with pytest.raises(UsageError, match="was judged on"):
        space.run("--problems", level, "--precision", "fp32", jobs=moved)


def test_a_new_field_of_a_variant_is_among_the_settings_that_a_resume_compares():
    flipped = dataclasses.make_dataclass("Flipped", [("flip", bool, True)], bases=(Variant,), frozen=True)
    loader = mock.Mock(variant=lambda job: flipped(), problem=mock.Mock(side_effect=HarnessError("gone")))
    settings = settings_of(mock.Mock(overriding=lambda options: options), loader, Options(), "CPU")
    assert (settings["flip"], settings["baseline"], "precision" in settings) == (True, "eager", False)
