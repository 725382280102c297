"""Output that cannot be written gets one line and status 3, and nothing is lost."""

import json
import os
import resource
import subprocess

import pytest
from board_support import Contest
from support import DOUBLE_ENTRY, KH, kh

from harness.contest.board.index import read_leaderboard
from harness.contest.store.workspace import Store
from harness.contest.submit import submit
from harness.core.entry import Entry
from harness.core.errors import HarnessError
from harness.core.options import Options
from harness.formats.catalog import find_problem
from harness.host.atomic_file import write_output


@pytest.fixture
def contest(tmp_path):
    made = Contest(tmp_path)
    made.add("ada", 10.0)
    (tmp_path / "jobs.jsonl").write_text('{"id": 1, "problem": "double", "submission": "missing.py"}\n')
    return made


def assert_one_line(finished, words="Cannot write"):
    assert finished.returncode == 3, finished.stderr
    (line,) = finished.stderr.splitlines()
    assert line.startswith("error: ") and words in line


@pytest.mark.parametrize("line", ["--help", "show double", "leaderboard --json"])
def test_stdout_on_a_full_disk(contest, line):
    with open("/dev/full", "w") as full:
        finished = subprocess.run([*KH, *line.split()], cwd=contest.root, stdout=full, stderr=-1, text=True)
    assert_one_line(finished, "standard output: No space left")


def test_a_reader_that_has_gone_is_not_the_entrys_fault(contest):
    reading, writing = os.pipe()
    os.close(reading)
    finished = subprocess.run([*KH, "leaderboard"], cwd=contest.root, stdout=writing, stderr=-1)
    os.close(writing)
    assert (finished.returncode, finished.stderr) == (141, b"")


def test_stderr_on_a_full_disk_changes_nothing(contest):
    (contest.root / "submissions" / "Fast.PY").touch()
    with open("/dev/full", "w") as full:
        finished = subprocess.run([*KH, "leaderboard", "--json"], cwd=contest.root, stdout=-1, stderr=full)
    assert finished.returncode == 0 and json.loads(finished.stdout)["boards"]


@pytest.mark.parametrize(
    "line",
    [
        "leaderboard --html site",
        "init new",
        "new double --lang torch",
        "new --problem p",
        "batch jobs.jsonl --out out.jsonl",
    ],
)
def test_files_that_cannot_grow(contest, line, monkeypatch):
    # Under this limit Python would leave truncated .pyc files, which break every later import of them.
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (16, 16))

    assert_one_line(kh(*line.split(), cwd=contest.root, preexec_fn=limit))
    assert not list(contest.root.rglob("*.partial"))


def test_a_batchs_output_that_cannot_be_made(contest):
    assert_one_line(kh("batch", "jobs.jsonl", "--out", "jobs.jsonl/out", cwd=contest.root))


def test_the_gate_still_reports_its_checks(tmp_path):
    (tmp_path / "submissions").mkdir()
    (tmp_path / "submissions" / "k.py").touch()
    finished = kh("gate", "--device", "cpu", "--json", "--junit", "submissions/k.py/x.xml", cwd=tmp_path)
    assert_one_line(finished)
    assert json.loads(finished.stdout).keys() >= {"checks", "error"}


@pytest.mark.parametrize("step", ["save_record", "replace_source"])
def test_a_submission_that_cannot_be_stored_keeps_its_result_and_the_old_rank(
    contest, backends, monkeypatch, step
):
    def fail(*arguments, **keywords):
        raise HarnessError("Cannot write it.")

    monkeypatch.setattr(Store, step, fail)
    problem, entry = find_problem("double", contest.root), Entry.from_text(DOUBLE_ENTRY, "k.py")
    done = submit(backends("cpu"), contest.root, problem, entry, Options(), lambda step: None, author="ada")
    assert done.result.accepted and done.exit_status == 3 and "Cannot write it." in done.error
    rows = [row for board in read_leaderboard(contest.root).boards for row in board.rows]
    assert [row.score_us for row in rows if row.rank] == [10.0]


def test_a_pipe_or_a_link_is_written_through_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_output(pipe, b"report")
    assert os.read(reader, 99) == b"report" and pipe.is_fifo()
    os.close(reader)
    (link := tmp_path / "link").symlink_to("target")
    write_output(link, b"report")
    assert link.is_symlink() and (tmp_path / "target").read_bytes() == b"report"
