"""The command line as a user meets it, bad input included."""

import os
import shlex
import signal
import subprocess
import sys
import time

import psutil
import pytest
from support import DOUBLE_ENTRY, ENTRIES, KH, REPO, json_lines, kh, write_problem

from harness.host.devices import visible_gpus

PLAIN = ENTRIES / "honest/plain_torch.py"


@pytest.mark.parametrize("arguments", [["--help"], ["list"], ["show", "causal_conv1d"], ["leaderboard"]])
def test_light_commands_work_in_an_empty_folder_without_torch(arguments, tmp_path):
    finished = kh(*arguments, cwd=tmp_path, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert finished.returncode == 0, finished.stderr[-500:]
    assert finished.stdout.strip()
    imported = {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"torch", "triton", "helion"}


def test_eval_py_judges_several_files_and_shadows_nothing(tmp_path):
    (tmp_path / "harness").mkdir()
    for name in ("harness/__init__.py", "task.py", "torch.py"):
        (tmp_path / name).write_text("raise SystemExit('shadowed')")
    spaced = tmp_path / "my entries" / "windows [bold].py"
    spaced.parent.mkdir()
    spaced.write_bytes(
        b"\xef\xbb\xbf" + f"from task import input_t\n{PLAIN.read_text()}".replace("\n", "\r\n").encode()
    )
    command = [sys.executable, REPO / "eval.py", "causal_conv1d", spaced, ENTRIES / "wrong/one_nan.py"]
    finished = subprocess.run(
        [*command, "--mode", "test", "--json"], cwd=tmp_path, capture_output=True, text=True
    )
    results = json_lines(finished)
    assert [result["verdict"] for result in results] == ["accepted", "wrong_answer"]
    assert finished.returncode == 1
    contract = {
        "schema",
        "problem",
        "verdict",
        "message",
        "language",
        "findings",
        "cases",
        "score_us",
        "environment",
    }
    assert contract <= results[0].keys()
    assert results[0]["score_us"] is None


def test_replay_command_gives_the_same_failure(tmp_path):
    entry = tmp_path / "it's wrong.py"
    entry.write_text((ENTRIES / "wrong/left_edge_off_by_one.py").read_text())
    (first,) = json_lines(kh("eval", "causal_conv1d", entry, "--json", cwd=tmp_path))
    assert "(the left edge)" in first["message"]
    again = kh(*shlex.split(first["replay"])[1:], cwd=tmp_path)
    assert first["message"] in again.stdout
    assert all(line in again.stdout for line in first["detail"].splitlines())


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["eval", "causal_conv", PLAIN], 2, "Did you mean 'causal_conv1d'?"),
        (["eval", "causal_conv1d", "absent.py"], 2, "no file 'absent.py'"),
        (["eval", "causal_conv1d", "."], 2, "is a folder"),
        (["eval", "causal_conv1d"], 2, "No entry for causal_conv1d"),
        (["eval", "causal_conv1d", PLAIN, "--device", "tpu"], 2, "Unknown device"),
        (["eval", "causal_conv1d", PLAIN, "--timeout", "nan"], 2, "--timeout"),
        (["eval", "causal_conv1d", PLAIN, "--device", "cuda:99"], 3, "GPU"),
        (["evil"], 2, "No such command"),
    ],
)
def test_bad_usage_gets_one_message(arguments, status, words, tmp_path):
    finished = kh(*arguments, cwd=tmp_path)
    assert (finished.returncode, finished.stdout) == (status, "")
    assert words in finished.stderr
    assert len(finished.stderr.splitlines()) == 1


@pytest.mark.skipif(bool(visible_gpus()), reason="needs a machine without a GPU")
def test_cuda_without_a_gpu_is_unsupported(tmp_path):
    finished = kh("eval", "causal_conv1d", PLAIN, "--device", "cuda", "--json", cwd=tmp_path)
    assert (finished.returncode, json_lines(finished)[0]["verdict"]) == (3, "unsupported")


def test_files_that_cannot_run_are_compile_errors(tmp_path):
    files = {b"": "empty", b"\x7fELF\x00\x01": "binary", b"\x80\xfe\xff": "binary", b"def f(:\n": "Line 1"}
    files[b"x = 1\n"] = "entry point"
    for number, contents in enumerate(files):
        (tmp_path / f"{number}.py").write_bytes(contents)
    finished = kh("eval", "causal_conv1d", *sorted(tmp_path.glob("*.py")), "--json", cwd=tmp_path)
    assert finished.returncode == 1
    for result, words in zip(json_lines(finished), files.values(), strict=True):
        assert result["verdict"] == "compile_error"
        assert words in result["message"]


def test_broken_settings_are_the_problems_fault(tmp_path):
    write_problem(tmp_path / "problems/double", settings="schema = = 1")
    finished = kh("eval", "double", PLAIN, cwd=tmp_path)
    assert finished.returncode == 3
    assert "problem.toml is not valid TOML" in finished.stderr
    assert "causal_conv1d" in kh("list", cwd=tmp_path).stdout


def test_submit_then_leaderboard_then_eval_of_the_stored_entry(tmp_path):
    write_problem(tmp_path / "problems/double")
    (tmp_path / "sum.py").write_text(DOUBLE_ENTRY)
    (result,) = json_lines(
        kh("submit", "double", "sum.py", "--author", "maintainers", "--json", cwd=tmp_path)
    )
    (board,) = json_lines(kh("leaderboard", "--json", cwd=tmp_path))[0]["boards"]
    (entry,) = board["entries"]
    assert (board["problem"], board["device"]) == ("double", result["environment"]["device"])
    assert (entry["rank"], entry["name"], entry["language"], entry["stale"]) == (1, "sum", "torch", False)
    assert entry["score_us"] == pytest.approx(result["score_us"])
    assert (
        "submissions/double/maintainers/sum.py" in kh("eval", "double", "--mode", "test", cwd=tmp_path).stdout
    )


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupt_leaves_no_process_and_no_folder(number, status, tmp_path):
    (tmp_path / "hang.py").write_text("def custom_kernel(data):\n    while True:\n        pass\n")
    (scratch := tmp_path / "scratch").mkdir()
    command = [*KH, "eval", "causal_conv1d", "hang.py", "--device", "cpu"]
    environment = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, preexec_fn=heed_interrupts, stderr=subprocess.PIPE, text=True
    ) as process:
        assert any("checking" in line for line in process.stderr)
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(number)
        assert process.wait(60) == status
        assert "Traceback" not in process.stderr.read()
    assert len(family) >= 5
    deadline = time.monotonic() + (60 if number == signal.SIGKILL else 5)
    while (left := [*filter(is_alive, family), *scratch.iterdir()]) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not left


def heed_interrupts():
    """A shell makes its background jobs, and so their children, ignore SIGINT."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def test_an_entry_that_cannot_run_here_is_stored_only_for_a_pull_request(tmp_path):
    entry = REPO / "submissions/causal_conv1d/maintainers/cuda_quads.py"
    stored = tmp_path / entry.relative_to(REPO)
    submit = ("submit", "causal_conv1d", entry, "--author", "maintainers", "--device", "cpu")
    assert (kh(*submit, cwd=tmp_path).returncode, stored.exists()) == (3, False)
    assert "could not be run here" in kh(*submit, "--no-record", cwd=tmp_path).stdout
    assert stored.read_text() == entry.read_text()
    assert not list(tmp_path.glob("leaderboard/*/*/*"))
    assert kh("eval", "causal_conv1d", "--device", "cpu", cwd=tmp_path).returncode == 3
    assert kh("eval", "causal_conv1d", "--device", "cpu", "--allow-unsupported", cwd=tmp_path).returncode == 0
