"""Ranking, pooling, staleness, the deadline and the standings."""

import math
import random
import shutil

import pytest
from board_support import Contest
from support import DOUBLE_REFERENCE, REPO, write_problem

from harness.contest.board.index import read_leaderboard
from harness.contest.store.contest import read_contest
from harness.core.errors import UsageError
from harness.core.options import Variant
from harness.core.result import CaseResult, Environment, Timing
from harness.core.score import SPREADS, Scoring, pooled_score
from harness.core.verdict import Verdict

RUN_SPREAD = SPREADS[2].relative
STEP = 1 + 3 * RUN_SPREAD
"""Single runs this far apart overlap, and twice as far apart do not."""


@pytest.fixture
def contest(tmp_path):
    return Contest(tmp_path)


def test_each_authors_best_counts(contest):
    contest.add("a", 20.0, "slow")
    contest.add("a", 10.0, "fast")
    contest.add("b", 30.0)
    (board,) = contest.json("leaderboard")["boards"]
    assert (board["problem"], board["device"]) == ("double", "GPU A")
    assert [(row["rank"], row["name"]) for row in board["entries"]] == [(1, "fast"), (2, "k")]
    expected = {"score_us": 10, "kernel_us": 9, "baseline_us": 40, "floor_us": 5, "stale": False}
    assert (expected | {"speedup": 4, "floor_percent": 50}).items() <= board["entries"][0].items()
    rows = contest.json("leaderboard", "--all")["boards"][0]["entries"]
    assert [(row["rank"], row["status"]) for row in rows] == [(1, "ranked"), (None, "outdone"), (2, "ranked")]


def test_a_faster_stale_entry_is_shown_beside_the_one_that_counts(contest):
    contest.add("a", 20.0, "fresh")
    for name, score_us in (("fast", 10.0), ("slow", 30.0)):
        contest.add("a", score_us, name, timing_method=1)
    (board,) = contest.json("leaderboard")["boards"]
    assert [(row["rank"], row["name"]) for row in board["entries"]] == [(1, "fresh"), (None, "fast")]


def test_devices_and_variants_are_never_mixed(contest):
    contest.add("a", 10.0)
    contest.add("a", 20.0, device="GPU B")
    contest.add("a", 30.0, variant=Variant(baseline="compile"))
    shown = contest.json("leaderboard")
    assert [[row["score_us"] for row in it["entries"]] for it in shown["boards"]] == [[10], [30], [20]]
    assert [it["device"] for it in shown["standings"]] == ["GPU A", "GPU A (baseline=compile)", "GPU B"]


def test_overlap_shares_a_rank_but_does_not_chain(contest):
    for steps, author in enumerate("abcd"):
        contest.add(author, 100 * STEP**steps)
    assert contest.places() == [("a", 1), ("b", 1), ("c", 3), ("d", 3)]


def test_a_wide_interval_cannot_jump_the_queue(contest):
    contest.add("a", 10.0)
    contest.add("b", 12.0)
    contest.add("noisy", 14.0, interval_us=(5.0, 30.0))
    assert contest.places() == [("a", 1), ("b", 2), ("noisy", 2)]


def test_an_authors_source_has_one_score_whatever_it_is_called_and_a_copy_has_its_own(contest):
    contest.add("a", 16.0, "first", source="same\n")
    contest.store.source_path("double", "a", "first").unlink()
    contest.add("a", 4.0, "lucky", source="same\n")
    contest.add("b", 50.0, source="same\n")
    contest.add("c", None, source="same\n")
    assert [(row.score_us, len(row.pool)) for row in contest.rows()[:2]] == [(pytest.approx(8), 2), (50, 1)]
    shapes = contest.json("leaderboard", "--shapes")["boards"][0]["entries"][0]["shapes"]
    assert {it["label"]: it["time_us"] for it in shapes} == pytest.approx({"N=1": 4, "N=2": 16})
    table = contest.run("leaderboard", "--shapes").stdout
    assert "8.00     4.00    16.00" in table and "shape 2: N=2" in table


def test_benchmarks_that_share_a_shape_keep_their_own_times(contest):
    timings = (Timing((us,) * 3, us, (us, us)) for us in (4.0, 16.0))
    cases = tuple(CaseResult("benchmark", "N=1", {}, True, 3, it) for it in timings)
    for _ in range(2):
        contest.add("a", 8.0, cases=cases)
    shapes = contest.json("leaderboard", "--shapes")["boards"][0]["entries"][0]["shapes"]
    assert {it["label"]: it["time_us"] for it in shapes} == pytest.approx({"N=1": 4, "N=1 (2)": 16})


def test_a_copied_record_is_not_another_run(contest):
    path = contest.add("a", 10.0)
    shutil.copy(path, path.with_name("copy.json"))
    assert len(contest.rows()[0].pool) == 1


@pytest.mark.parametrize(("runs", "spread"), [(1, RUN_SPREAD), (3, RUN_SPREAD), (30, 4 * RUN_SPREAD)])
def test_the_interval_covers_the_true_time(runs, spread):
    rng, covered = random.Random(0), 0
    for _ in range(2000):
        scores = [10 * math.exp(rng.gauss(0, spread)) for _ in range(runs)]
        _, low, high = pooled_score([(score, score, score) for score in scores], RUN_SPREAD)
        covered += low <= 10 <= high
    assert 0.93 < covered / 2000 < 0.985


def test_short_shapes_widen_the_spread():
    assert Scoring((1, 1)).spread_between_runs([100.0, 200.0], 1) == 0.01
    assert Scoring((1,)).spread_between_runs([5.0], 1) == pytest.approx(0.03)
    assert Scoring((1,) * 4).spread_between_runs([5.0] * 4, 1) == pytest.approx(0.015)
    assert Scoring((1, 1), "arithmetic").spread_between_runs([1.0, 9.0], 1) == pytest.approx(0.015 * 2**0.5)


def test_two_runs_of_a_kernel_of_one_microsecond_are_a_tie():
    # Two runs of one entry on an H200: each shape's median, and the score with its interval.
    runs = [((1.078, 84.34), (9.54, 9.51, 9.68)), ((1.176, 84.45), (9.97, 9.83, 9.98))]
    faster, slower = (
        pooled_score([score], Scoring((1, 1)).spread_between_runs(times_us, 2)) for times_us, score in runs
    )
    assert faster[2] > slower[1]


@pytest.mark.parametrize(("timing_method", "are_apart"), [(1, False), (2, True), (99, False)])
def test_one_percent_is_a_tie_only_by_the_older_timing_method(timing_method, are_apart):
    spread = Scoring((1,)).spread_between_runs([100.0], timing_method)
    faster, slower = (pooled_score([(it, it - 0.05, it + 0.05)], spread) for it in (100.0, 101.0))
    assert (faster[2] < slower[1]) is are_apart


@pytest.mark.parametrize(("on_gpu", "factor"), [(False, 1.04), (True, 1.04**0.5)])
def test_the_errors_of_shapes_partly_cancel_on_a_gpu(on_gpu, factor):
    interval = Scoring((1,) * 4).interval([10.0] * 4, [(10 / 1.04, 10.4)] * 4, on_gpu=on_gpu)
    assert interval == pytest.approx((10 / factor, 10 * factor))


@pytest.mark.parametrize(("score_us", "second_place"), [(4.0, 1), (400.0, 2)])
def test_the_same_lead_counts_for_less_on_short_kernels(contest, score_us, second_place):
    contest.add("a", score_us)
    contest.add("b", score_us * 1.02)
    assert contest.places() == [("a", 1), ("b", second_place)]


@pytest.mark.parametrize(
    ("path", "text", "reason"),
    [
        ("submissions/double/a/k.py", "# edited\n", "its source has changed"),
        ("submissions/double/a/k.py", None, "its source is gone"),
        ("problems/double/reference.py", DOUBLE_REFERENCE + "# edited\n", "its problem has changed"),
        ("problems/double/problem.toml", "broken", "its problem cannot be loaded"),
    ],
)
def test_stale(contest, path, text, reason):
    contest.add("a", 10.0)
    (contest.root / path).unlink() if text is None else (contest.root / path).write_text(text)
    shown = contest.json("leaderboard")
    (row,) = shown["boards"][0]["entries"]
    assert (row["rank"], row["stale"], row["reason"], row["score_us"]) == (None, True, reason, 10)
    assert shown["standings"] == []
    assert f"1 stale: {reason}" in contest.run("leaderboard").stdout


def test_another_timing_method_is_stale_and_never_pooled(contest):
    contest.add("a", 5.0, timing_method=1)
    assert contest.rows()[0].reason == "the timing method has changed"
    contest.add("a", 10.0)
    assert [(row.rank, row.score_us) for row in contest.rows()] == [(1, 10)]


def test_a_final_board_changes_its_timing_method_only_when_every_entry_has_the_new_one(contest):
    def scores():
        return [(row.author, row.rank or row.status, row.score_us) for row in contest.rows()]

    timely = {"submitted_at": "2019-01-01T00:00:00Z"}
    contest.add("a", 10.0, timing_method=1, **timely)
    contest.add("b", 20.0, timing_method=1, **timely)
    contest.settings("deadline = 2999-01-01T00:00:00Z")
    assert scores() == [("a", "stale", 10), ("b", "stale", 20)]
    contest.settings("deadline = 2020-01-01T00:00:01Z")
    contest.add("late", 1.0)
    contest.add("unjudged", 2.0, **timely)
    contest.add("b", 3.0, **timely)
    assert scores() == [("a", 1, 10), ("b", 2, 20), ("late", "stale", 1), ("unjudged", "stale", 2)]
    assert "kh rejudge --all" in contest.run("leaderboard").stderr
    # The linter refuses it, so its record has no device type and the timing method of the CPU.
    contest.add("a", None, environment=Environment("GPU A"), timing_method=1, **timely)
    assert scores() == [("unjudged", 1, 2), ("b", 2, 3), ("late", "late", 1), ("a", "failed", None)]
    assert contest.run("leaderboard").stderr == ""


def test_what_was_stale_at_the_deadline_stays_so(contest):
    for author in "ab":
        contest.add(author, 10.0, timing_method=1)
    contest.add("c", 20.0)
    contest.settings("deadline = 2021-01-01T00:00:00Z")
    assert contest.places() == [("c", 1), ("a", "stale"), ("b", "stale")]


def test_windows_line_ends_leave_a_record_fresh(contest):
    contest.add("a", 10.0, source="one\ntwo\n")
    contest.store.source_path("double", "a", "k").write_bytes(b"one\r\ntwo\r\n")
    assert contest.places() == [("a", 1)]


def test_replaced_sources_are_history(contest):
    for score_us in (30.0, 10.0, 20.0):
        contest.add("a", score_us, source=f"# {score_us}\n")
    leaderboard = read_leaderboard(contest.root)
    assert [row.score_us for row in contest.rows()] == [20]
    history = leaderboard.boards[0].history
    assert [it.score_us for it in history.attempts] == [30, 10, 20]
    # The faster source was withdrawn, so the best time goes back up.
    assert [it.attempt.score_us for it in history.leads] == [30, 10, 20]
    assert [it.attempt.score_us for it in history.new_bests] == [30, 10]


@pytest.mark.parametrize(
    ("verdict", "after_a_pass"), [(Verdict.WRONG_ANSWER, "failed"), (Verdict.TIMEOUT, 1)]
)
def test_a_failure_unranks_and_a_wrong_answer_for_good(contest, verdict, after_a_pass):
    contest.add("a", 10.0)
    contest.add("a", None, verdict=verdict)
    assert contest.places() == [("a", "failed")]
    contest.add("a", 10.0)
    assert contest.places() == [("a", after_a_pass)]


def test_only_an_authors_timely_runs_count(contest):
    contest.settings("deadline = 2019-06-01T14:00:00+02:00")
    # The timely record is neither the first nor the last to be read.
    contest.add("a", 90.0, source="a\n")
    contest.add("a", 20.0, source="a\n", submitted_at="2019-06-01T12:00:00Z")
    contest.add("a", 5.0, source="a\n")
    contest.add("copier", 30.0, source="a\n")
    contest.add("b", 10.0, submitted_at="2019-06-01T12:00:01Z")
    found = [(row.author, row.rank or row.status, row.score_us) for row in contest.rows()]
    assert found == [("a", 1, 20), ("b", "late", 10), ("copier", "late", 30)]


def test_a_board_has_one_baseline_and_floor_and_a_late_entry_does_not_move_them(contest):
    contest.settings("deadline = 2021-01-01T00:00:00Z")
    contest.add("a", 10.0, baseline_us=20.0, floor_us=2.0)
    contest.add("b", 12.0, baseline_us=60.0, floor_us=6.0)
    contest.add("late", 20.0, baseline_us=900.0, floor_us=90.0, submitted_at="2022-01-01T00:00:00Z")
    assert {(row.baseline_us, row.floor_us) for row in contest.rows()} == {(40, 4)}
    first = contest.json("leaderboard")["boards"][0]["entries"][0]
    assert (first["speedup"], first["board_speedup"], first["board_floor_percent"]) == (2, 4, 40)


def test_only_the_contests_device_earns_points(contest):
    contest.settings('device = "GPU B"')
    for author in ("maintainers", "others"):
        contest.add(author, 10.0)
    assert "No record is from 'GPU B'" in contest.run("leaderboard").stderr
    contest.add("a", 20.0, device="GPU B")
    shown = contest.json("leaderboard")
    assert [board["device"] for board in shown["boards"]] == ["GPU B", "GPU A"]
    assert [[it["author"] for it in table["authors"]] for table in shown["standings"]] == [["a"]]


def test_standings(contest):
    for name in ("other", "practice"):
        write_problem(contest.root / "problems" / name)
    contest.settings('points = [5, 2.5]\nproblems = ["double", "other", "othr"]')
    for problem, authors in (("double", "abc"), ("other", "ba"), ("practice", "c")):
        for index, author in enumerate(authors):
            contest.add(author, 10.0 + index, problem=problem)
    (standings,) = contest.json("leaderboard")["standings"]
    found = [(it["rank"], it["author"], it["points"]) for it in standings["authors"]]
    assert found == [(1, "a", 7.5), (1, "b", 7.5), (3, "c", 0)]
    assert "Did you mean 'other'?" in contest.run("leaderboard").stderr


def test_a_problem_loaded_by_path_has_its_own_board(contest):
    folder = write_problem(contest.root / "outside" / "double", reference=DOUBLE_REFERENCE + "# other\n")
    contest.add("a", 10.0)
    contest.add("b", 20.0, problem=folder, origin="outside/double")

    def found():
        boards = read_leaderboard(contest.root).boards
        return [(it.origin, [row.rank or row.status for row in it.rows]) for it in boards]

    assert found() == [(None, [1]), ("outside/double", [1])]
    folder.parent.rename(contest.root / "moved")
    assert found() == [(None, [1]), ("outside/double", ["stale"])]
    contest.add("c", 30.0, problem=contest.root / "moved" / "double", origin="moved/double")
    assert found() == [(None, [1]), ("moved/double", [1, 2])]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("deadline = 2030-01-01T00:00:00", "no time zone"),
        ('deadline = "soon"', "no quotes"),
        ("points = [1, 2]", "lower place"),
        ("points = [nan]", "list of numbers"),
        ("points = []", "list of numbers"),
        ("point = [1]", "Did you mean 'points'"),
        ("rules.robust = 'no'", "true or false"),
        ("rules.require-kernel = true", "Did you mean 'require_kernel'"),
        ("name = ", "not valid TOML"),
    ],
)
def test_a_bad_competition_file_is_explained(contest, text, complaint):
    contest.settings(text)
    with pytest.raises(UsageError, match=complaint):
        read_contest(contest.root)


def test_a_competition_file_of_a_later_release_is_refused(tmp_path):
    (tmp_path / "competition.toml").write_text("schema = 3\n")
    with pytest.raises(UsageError, match="this kernel-harness reads 1 to 2"):
        read_contest(tmp_path)


def test_the_repositorys_competition_file_loads():
    assert read_contest(REPO).competition.name == "kernel-harness"
