"""kh submit and kh rejudge, with a real judge on the CPU."""

import contextlib
import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from board_support import Contest
from support import DOUBLE_ENTRY, DOUBLE_REFERENCE, write_problem

from harness.cli import submit
from harness.core.errors import UsageError
from harness.formats.catalog import find_problem
from harness.host.cache import entry_cache_path


class Borrowed(contextlib.AbstractContextManager):
    """The session's warm backend, which a command must not close."""

    def __init__(self, backend):
        self.run = backend.run

    def __exit__(self, *error):
        pass


@pytest.fixture
def contest(tmp_path, backends, monkeypatch):
    monkeypatch.setattr("harness.run.opening.open_backend", lambda *_: Borrowed(backends("cpu")))
    (tmp_path / "k.py").write_text(DOUBLE_ENTRY)
    monkeypatch.chdir(tmp_path)
    return Contest(tmp_path)


def put(contest, path, source=DOUBLE_ENTRY):
    path = contest.root / "submissions" / "double" / path
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(source)
    return path


def records(contest):
    return set(contest.root.glob("leaderboard/*/*/*.json"))


def test_submitting_again_pools_and_replacing_keeps_the_old_source(contest):
    assert "Rank 1" in contest.run("submit", "double", "k.py", "--author", "a").stdout
    assert "over 2 runs" in contest.run("submit", "double", "k.py", "--author", "a").stdout
    (contest.root / "k.py").write_text(DOUBLE_ENTRY + "# new\n")
    assert "is kept as" in contest.run("submit", "double", "k.py", "--author", "a", "--no-record").stdout
    assert [path.read_text() for path in contest.root.glob(".kh/replaced/*/*/*")] == [DOUBLE_ENTRY]
    assert len(records(contest)) == 2 and contest.places() == [("a", "stale")]


def test_a_wrong_entry_stores_nothing(contest):
    (contest.root / "k.py").write_text("def custom_kernel(data):\n    return data[0] * 3\n")
    assert contest.run("submit", "double", "k.py", "--author", "a").return_value == 1
    assert contest.store.problem_names() == []


def test_concurrent_submissions_all_land(contest):
    def send(author):
        words = ["double", "k.py", "--author", author, "--root", str(contest.root)]
        return submit.command.main(words, standalone_mode=False)

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(send, "aab")) == [0, 0, 0]
    assert {row.author: len(row.pool) for row in contest.rows() if row.rank} == {"a": 2, "b": 1}


def test_submitting_after_the_deadline(contest):
    contest.settings("deadline = 2020-01-01T00:00:00Z")
    os.utime(put(contest, "early/k.py"), (1e9, 1e9))
    put(contest, "other/k.py", DOUBLE_ENTRY + "# on time\n")
    with pytest.raises(UsageError, match="cannot replace"):
        contest.run("submit", "double", "k.py", "--author", "other")
    for author in ("early", "tardy"):
        contest.run("submit", "double", "k.py", "--author", author)
    assert contest.places() == [("early", 1), ("tardy", "late")]
    assert "does not count" in contest.run("submit", "double", "k.py", "--author", "early").stdout
    assert len(contest.rows()[0].pool) == 1


def test_a_late_merge_over_an_entry_leaves_the_timely_source_ranked(contest):
    contest.settings("deadline = 2020-01-01T00:00:00Z")
    os.utime(put(contest, "a/k.py"), (1e9, 1e9))
    timely = contest.json("rejudge")["judged"][0]["after"]["submitted_at"]
    put(contest, "a/k.py", DOUBLE_ENTRY + "# late\n")
    contest.run("rejudge")
    (contest.root / "problems/double/reference.py").write_text(DOUBLE_REFERENCE + "# edited\n")
    assert contest.json("rejudge")["judged"] == []
    contest.run("rejudge", "--all")
    (row,) = contest.rows()
    assert (row.rank, row.submitted_at) == (1, timely)
    assert row.latest.fits_today(find_problem("double", contest.root).sha256)


def test_an_entry_with_no_record_or_a_slower_one_does_not_take_a_rank_unsaid(contest):
    contest.add(
        "a", 1.5, device=contest.json("submit", "double", "k.py", "--author", "b")["environment"]["device"]
    )
    said = contest.run("submit", "double", "k.py", "--author", "a", "--seed", "1").stdout
    assert "'k' is ranked" in said and contest.rows()[0].score_us == 1.5
    assert len(contest.store.entries("double")) == 3
    assert "is faster, at 1.50 us" in contest.run("submit", "double", "k.py", "--author", "a").stdout


def test_the_contests_rules_bind_submit_and_rejudge(contest):
    put(contest, "a/k.py")
    contest.settings("[rules]\nrobust = false")
    contest.run("rejudge")
    finished = contest.run("submit", "double", "k.py", "--author", "b", "--require-kernel")
    assert "require_kernel = false" in finished.stderr
    settings = [json.loads(path.read_text())["environment"]["settings"] for path in records(contest)]
    assert [(it["robust"], it["require_kernel"]) for it in settings] == [(False, False)] * 2
    with pytest.raises(UsageError, match=r"\[rules\]"):
        contest.run("rejudge", "--require-kernel")


def test_rejudge_judges_what_is_new_or_stale_and_deletes_nothing(contest):
    put(contest, "a/by hand.py")
    put(contest, "b/k.py", DOUBLE_ENTRY + "# b\n")
    assert [it["before"] for it in contest.json("rejudge")["judged"]] == [None, None]
    assert "has a fresh record" in contest.run("rejudge").stdout
    first = records(contest)
    put(contest, "b/k.py", "def custom_kernel(:\n")
    (moved,) = contest.json("rejudge", "double")["judged"]
    assert (moved["before"]["status"], moved["after"]["status"]) == ("stale", "failed")
    assert contest.places() == [("a", 1), ("b", "failed")]
    assert len(contest.json("rejudge", "--all")["judged"]) == 2 and len(contest.rows()[0].pool) == 2
    (contest.root / "problems/double/reference.py").write_text(DOUBLE_REFERENCE.replace("2 * x\n", "3 * x\n"))
    finished = contest.run("rejudge")
    assert finished.return_value == 1 and "wrong_answer" in finished.stdout
    assert contest.places() == [("a", "failed"), ("b", "failed")] and first < records(contest)


def test_a_broken_problem_is_not_held_against_its_entries(contest):
    put(contest, "a/k.py")
    (contest.root / "problems/double/problem.toml").write_text("broken")
    finished = contest.run("rejudge")
    assert finished.return_value == 3 and "cannot be judged" in finished.stderr and not records(contest)


def test_a_cache_that_cannot_be_made_leaves_the_leader_ranked(contest):
    put(contest, "a/k.py")
    contest.run("rejudge")
    recorded = records(contest)
    digest = json.loads(next(iter(recorded)).read_text())["source_sha256"]
    cache = entry_cache_path(digest)
    shutil.rmtree(cache)
    cache.touch()
    try:
        assert contest.run("rejudge", "--all").return_value == 3
    finally:
        cache.unlink()
    assert contest.places() == [("a", 1)] and records(contest) == recorded


def test_a_failure_that_an_earlier_release_recorded_for_a_full_disk_is_judged_again(contest):
    put(contest, "a/k.py")
    contest.run("rejudge")
    (path,) = records(contest)
    failed = {"verdict": "runtime_error", "message": "OSError: [Errno 28] No space left on device"}
    path.write_text(json.dumps(json.loads(path.read_text()) | failed | {"score_us": None}))
    assert contest.places() == [("a", "failed")]
    contest.run("rejudge")
    assert contest.places() == [("a", 1)]


def test_a_link_out_of_the_workspace_is_never_recorded(contest):
    link = put(contest, "a/k.py")
    link.unlink()
    link.symlink_to(contest.root / "k.py")
    finished = contest.run("rejudge")
    assert finished.return_value == 1 and "link" in finished.stdout and not records(contest)


def test_the_merge_decides_who_is_late(contest):
    def git(*words, year=2019):
        date = f"{year}-06-01T00:00:00Z"
        dates = {"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date, "GIT_CONFIG_GLOBAL": os.devnull}
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        subprocess.run(["git", *identity, *words], env=os.environ | dates, check=True, capture_output=True)

    contest.settings("deadline = 2020-01-01T00:00:00Z")
    put(contest, "early/k.py")
    for words in ("init -b main", "add submissions", "commit -m early", "switch -c backdated"):
        git(*words.split())
    put(contest, "backdated/k.py")
    for words in ("add submissions", "commit -m backdated", "switch main"):
        git(*words.split())
    git("merge", "--no-ff", "-m", "merge", "backdated", year=2021)
    contest.run("rejudge")
    assert contest.places() == [("early", 1), ("backdated", "late")]
    put(contest, "excused/k.py")
    contest.run("rejudge", "--all", "--received", "2019-12-31T00:00Z")
    assert [row.author for row in contest.rows() if not row.rank] == ["backdated"] and len(
        contest.rows()
    ) == 3


def test_a_problem_loaded_by_path_is_rejudged_from_there(contest):
    folder = write_problem(contest.root / "outside" / "twice")
    contest.run("submit", "outside/twice", "k.py", "--author", "a")
    assert json.loads(records(contest).pop().read_text())["origin"] == "outside/twice"
    (folder / "reference.py").write_text(DOUBLE_REFERENCE + "# edited\n")
    assert contest.places() == [("a", "stale")]
    assert contest.run("rejudge", "twice").return_value == 0
    assert contest.places() == [("a", 1)]


def test_a_kernelbench_variant_is_rejudged_as_that_variant(contest):
    model = "import torch\n\nclass Model(torch.nn.Module):\n    def forward(self, x):\n        return 2 * x\n"
    inputs = "def get_inputs():\n    return [torch.randn(64)]\n\ndef get_init_inputs():\n    return []\n"
    (contest.root / "1_Twice.py").write_text(model + inputs)
    (contest.root / "k.py").write_text(model.replace("Model", "ModelNew"))
    assert (
        contest.run("submit", "1_Twice.py", "k.py", "--author", "a", "--precision", "bf16").return_value == 0
    )
    (contest.root / "1_Twice.py").write_text(model + inputs.replace("64", "32"))
    assert contest.places() == [("a", "stale")]
    contest.run("rejudge")
    assert contest.places() == [("a", 1)]
    assert contest.json("leaderboard")["boards"][0]["variant"]["precision"] == "bf16"


@pytest.mark.parametrize("flag", ["--seed=1", "--no-static-checks"])
def test_rejudge_refuses_what_would_weaken_a_record(contest, flag):
    with pytest.raises(UsageError, match="secret inputs"):
        contest.run("rejudge", flag)
