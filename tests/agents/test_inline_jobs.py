import itertools
import json
import shlex

import pytest
from agent_support import NO_KERNEL, PROBLEM, RIGHT, WRONG, fenced
from support import kh

from harness.core.result import Result
from harness.core.verdict import Verdict
from harness.run.batch.job import Place
from harness.run.batch.jobs_file import JobsFile
from harness.run.batch.summary import Tally


def write(folder, *jobs):
    (folder / "jobs.jsonl").write_text("".join(json.dumps(job) + "\n" for job in jobs))
    return folder / "jobs.jsonl"


def test_jobs_carry_their_text_and_options_and_resume(tmp_path):
    first, second = (
        {"problem_source": f"{PROBLEM}# {level}\n", "level": level, "problem_id": 7} for level in (1, 2)
    )
    write(
        tmp_path,
        {"id": 0, **first, "source": NO_KERNEL, "mode": "benchmark"},
        {
            "id": 1,
            **first,
            "source": {"submission.py": "from k import ModelNew\n", "k.py": NO_KERNEL + "(\n"},
        },
        {"id": 2, **second, "reply": fenced(WRONG), "source": None},
        {"id": 3, **second, "reply": None},
    )
    words = ("batch", "jobs.jsonl", "--out", "out.jsonl", "--mode", "test", "--device", "cpu")
    summary = json.loads(kh(*words, "--json", cwd=tmp_path).stdout)
    lines = {it["id"]: it for it in map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())}
    assert [lines[n]["verdict"] for n in range(4)] == [
        "accepted",
        "compile_error",
        "wrong_answer",
        "compile_error",
    ]
    assert summary["pass_at_k"] == {"1": 0.25, "2": 0.5}
    assert [level["pass_at_k"] for level in summary["levels"].values()] == [
        {"1": 0.5, "2": 1},
        {"1": 0, "2": 0},
    ]

    replayed = json.loads(kh(*shlex.split(lines[2]["replay"])[1:], "--json", cwd=tmp_path).stdout)
    same = ("problem", "problem_sha256", "source_sha256", "verdict", "message", "detail")
    assert [replayed[key] for key in same] == [lines[2][key] for key in same]

    again = kh(*words, "--eval-results", "run/eval_results.json", cwd=tmp_path)
    assert "4 of them from an earlier run" in again.stdout and "pass@2 50.0%" in again.stdout
    assert "changed" not in again.stderr
    one, two = (json.loads((tmp_path / f"run/level{n}/eval_results.json").read_text())["7"] for n in (1, 2))
    rows = [(it["sample_id"], it["compiled"], it["correctness"], it["runtime"]) for it in one + two]
    right = (0, True, True, lines[0]["score_us"] / 1000)
    assert rows == [right, (1, False, False, -1), (0, True, False, -1), (1, False, False, -1)]


def test_eval_results_is_refused_before_any_judging(tmp_path):
    write(tmp_path, {"id": "a", "problem": "causal_conv1d", "source": RIGHT})
    for path, said in (("e.json", "problem_id"), ("out.jsonl", "Give another")):
        finished = kh("batch", "jobs.jsonl", "--out", "out.jsonl", "--eval-results", path, cwd=tmp_path)
        assert finished.returncode == 2 and said in finished.stderr and not (tmp_path / "out.jsonl").exists()


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"problem": "p"}, "no 'submission'"),
        ({"problem": "p", "source": "a", "reply": "b"}, "both"),
        ({"problem": "p", "source": 3}, "'source' must be"),
        ({"problem_source": [], "reply": "a"}, "'problem_source' must be"),
        ({"problem": "p", "reply": "a", "mode": "fast"}, "bad option mode"),
        ({"problem": "p", "reply": "a", "timeout_s": -1}, "bad option timeout_s"),
        *(
            ({"problem": "p", "submission": "a.py", key: True}, f"{key!r} is no option. Write '{option}'")
            for option, keys in {
                "robust": ("robusst", "robsut", "Robust", "--no-robust"),
                "require_kernel": ("require-kernel", "requireKernel", "require_kernels"),
                "timeout_s": ("timeout",),
                "memory_gb": ("memory",),
                "mode": ("mdoe",),
            }.items()
            for key in keys
        ),
    ],
)
def test_a_line_that_is_no_job_is_named(tmp_path, fields, said):
    jobs = JobsFile(write(tmp_path, {"id": 0, "problem": "p", "reply": ""}, {"id": 1, **fields}))
    assert [job.id for job in jobs] == [0] and "line 2" in jobs.complaints[0] and said in jobs.complaints[0]


def test_a_note_called_source_still_leaves_a_path_alone(tmp_path):
    (job,) = JobsFile(write(tmp_path, {"id": 0, "problem": "p", "submission": "a.py", "source": "run 3"}))
    assert (job.submission, job.source) == ("a.py", None)


@pytest.mark.parametrize(
    "form", [{"submission": "a.py"}, {"submission": "a.py", "schema": 2}, {"reply": "a"}]
)
def test_options_apply_however_the_entry_is_named_and_notes_stay_notes(tmp_path, form):
    options = {"robust": False, "seed": 3, "mode": "test"}
    notes = dict.fromkeys(("model", "module", "code", "note", "demo", "speed", "speedup", "baseline_us"), 1)
    (job,) = JobsFile(write(tmp_path, {"id": 0, "problem": "p", **form, **options, **notes}))
    assert job.own_options == options


@pytest.mark.parametrize(
    ("fields", "place"),
    [
        ({"id": "level_2_problem_5_sample_1"}, Place(2, 5, 1)),
        ({"id": 0, "problem": "KB/level3/19_ReLU.py"}, Place(3, 19)),
        ({"id": 0, "problem": "kernelbench-level1-7_Tiny-fp16", "sample_id": 4}, Place(1, 7, 4)),
        ({"id": 0, "problem": "causal_conv1d", "level": "easy"}, Place()),
    ],
)
def test_a_jobs_place(fields, place):
    assert Place.of_job(fields) == place


def test_pass_at_k_is_the_share_of_all_choices_that_hold_a_right_job():
    problems, tally = {"a": [1, 0, 0, 1, 0, 0], "b": [0, 0, 0, 1], "c": [0] * 5}, Tally()
    for name, outcomes in problems.items():
        for is_right in outcomes:
            verdict = Verdict.ACCEPTED if is_right else Verdict.WRONG_ANSWER
            tally.add(Result(problem=name, submission="", verdict=verdict, message=""), 1)
    choices = {k: [list(itertools.combinations(it, k)) for it in problems.values()] for k in range(1, 5)}
    expected = {str(k): sum(sum(map(any, it)) / len(it) for it in each) / 4 for k, each in choices.items()}
    assert tally.summary(0, (), {1: 1}).pass_at_k == pytest.approx(expected)
