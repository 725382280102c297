"""The board as of a time, disqualification, weights, and the boards that a server keeps in memory."""

import random
import time

import pytest
from board_support import Contest
from support import DOUBLE_REFERENCE, write_problem

from harness.contest.board import index, summaries
from harness.contest.board.index import BoardIndex, read_leaderboard
from harness.contest.site.pages import site_pages
from harness.contest.site.site import Links, Site
from harness.contest.site.templating import environment
from harness.contest.store.disqualified import Disqualification, write_disqualified
from harness.core.errors import UsageError

BEFORE, FREEZE, AFTER = (f"2020-02-0{day}T00:00:00.000Z" for day in (1, 2, 3))


@pytest.fixture
def contest(tmp_path):
    contest = Contest(tmp_path)
    contest.settings(f"freeze = {FREEZE}")
    return contest


def served(contest):
    return BoardIndex(contest.root, public=True)


def places(leaderboard):
    return [(row.author, row.rank or row.status) for board in leaderboard.boards for row in board.rows]


def test_nothing_that_comes_after_the_freeze_changes_a_page(contest):
    contest.add("a", 20.0, source="a\n")
    contest.add("b", 30.0, source="b\n")
    boards = served(contest)

    def pages():
        boards.refresh()
        return {
            name: render() for name, render in site_pages(boards.snapshot(frozen=True).leaderboard).items()
        }

    frozen = pages()
    contest.add("b", 5.0, source="faster\n", submitted_at=AFTER)
    contest.add("a", 10.0, source="a\n", submitted_at=AFTER)
    contest.add("copier", None, source="a\n", submitted_at=AFTER)
    contest.add("c", 1.5, submitted_at=AFTER, device="GPU B")
    assert pages() == frozen
    assert ("b", 1) in places(boards.snapshot().leaderboard)


def test_an_entry_that_waited_in_the_queue_over_the_freeze_is_shown(contest):
    contest.add("a", 20.0, submitted_at=BEFORE, created_at=AFTER)
    assert places(served(contest).snapshot(frozen=True).leaderboard) == [("a", 1)]


def test_a_disqualified_source_is_out_under_any_name_and_the_rest_move_up(contest):
    contest.add("a", 10.0, source="bad\n")
    contest.add("a", 30.0, "honest")
    contest.add("b", 20.0)
    sha256 = contest.rows()[0].latest.source_sha256
    write_disqualified(contest.root, [Disqualification("a", "Why.", "double", sha256)])
    contest.add("a", 10.0, "renamed", source="bad\n")
    assert contest.places() == [("b", 1), ("a", 2), ("a", "disqualified"), ("a", "disqualified")]
    assert contest.json("leaderboard")["boards"][0]["entries"][-1]["reason"] == "Why."


def test_weights_multiply_points(contest):
    write_problem(contest.root / "problems" / "other")
    contest.settings("points = [5, 3]\n[weights]\nother = 2.5\nothr = 2")
    for problem, authors in (("double", "ab"), ("other", "ba")):
        for place, author in enumerate(authors):
            contest.add(author, 10.0 + 5 * place, problem=problem)
    (standings,) = contest.json("leaderboard")["standings"]
    assert [(it["author"], it["points"]) for it in standings["authors"]] == [("b", 15.5), ("a", 12.5)]
    assert "Did you mean 'other'?" in contest.run("leaderboard").stderr


def test_live_boards_follow_every_kind_of_change(contest, monkeypatch):
    monkeypatch.setattr(summaries, "SETTLED_NS", 0)
    root, boards = contest.root, served(contest)
    changes = [
        lambda: contest.add("a", 20.0),
        lambda: contest.add("b", 10.0),
        lambda: contest.add("c", 5.0),
        lambda: contest.add("c", 6.0, device="GPU B").unlink() or contest.add("c", 50.0, source="slower\n"),
        lambda: write_disqualified(root, [Disqualification("a", "Why.")]),
        lambda: contest.store.source_path("double", "c", "k").unlink(),
        lambda: contest.settings("deadline = 2019-01-01T00:00:00Z"),
        lambda: (root / "problems" / "double" / "reference.py").write_text(DOUBLE_REFERENCE + "# new\n"),
    ]
    for change in changes:
        before = boards.snapshot().leaderboard.boards
        change()
        boards.refresh()
        assert boards.snapshot().leaderboard.boards == read_leaderboard(root).boards != before


def test_an_edit_inside_a_stored_folder_is_seen(contest, monkeypatch):
    monkeypatch.setattr(summaries, "SETTLED_NS", 0)
    contest.add("a", 10.0, source={"submission.py": "import x\n", "x/y.py": "1\n"})
    boards = served(contest)
    assert places(boards.snapshot().leaderboard) == [("a", 1)]
    (contest.root / "submissions/double/a/k/x/y.py").write_text("22\n")
    boards.refresh(everything=True)
    assert places(boards.snapshot().leaderboard) == [("a", "stale")]


@pytest.mark.parametrize("seed", range(2))
def test_ranking_in_steps_gives_what_ranking_afresh_does(contest, seed):
    rng, boards = random.Random(seed), served(contest)
    contest.settings(f"freeze = {FREEZE}\ndeadline = {AFTER}")
    for _ in range(40):
        author, name = rng.choice("abcd"), rng.choice("xy")
        if rng.random() < 0.1:
            contest.store.source_path("double", author, name).unlink(missing_ok=True)
        else:
            contest.add(
                author,
                rng.choice([None, 10.0, 10.0, 10.1, 12.0, 15.0, 20.0, 30.0]),
                name,
                source=f"# {rng.randrange(20)}\n",
                device=rng.choice(["GPU A", "GPU A", "GPU B"]),
                submitted_at=f"2020-02-0{rng.choice('1123')}T00:00:{rng.randrange(60):02}Z",
                message="",
            )
        boards.refresh()
        for frozen in (False, True):
            stepped, afresh = (it.snapshot(frozen=frozen).leaderboard for it in (boards, served(contest)))
            assert stepped.boards == afresh.boards
            assert [it.history for it in stepped.boards] == [it.history for it in afresh.boards]


def test_only_the_problem_that_changed_is_ranked_again(contest):
    write_problem(contest.root / "problems" / "other")
    contest.add("a", 10.0)
    contest.add("a", 10.0, problem="other")
    boards = served(contest)
    first = boards.snapshot()
    boards.refresh()
    assert boards.snapshot() is first and first.cached("key", list) is first.cached("key", list)
    contest.add("b", 5.0, problem="other")
    boards.refresh()
    kept = [
        now is was
        for now, was in zip(boards.snapshot().leaderboard.boards, first.leaderboard.boards, strict=True)
    ]
    assert kept == [True, False]


def test_a_snapshot_is_prepared_before_a_reader_can_have_it(contest):
    contest.settings("")
    contest.add("a", 10.0)
    boards, seen = served(contest), []
    boards.close()
    boards.watch(print, lambda new: seen.append([places(it.leaderboard) for it in (boards.snapshot(), new)]))
    contest.add("b", 5.0)
    assert [row.author for row in boards.read("double")[2][0].rows] == ["b", "a"]
    boards.catch_up()
    assert seen[1:] == [[[("a", 1)], [("b", 1), ("a", 2)]]]
    assert places(boards.snapshot().leaderboard) == [("b", 1), ("a", 2)]


def test_live_boards_hold_no_failures_message(contest):
    contest.add("a", None, message="hidden shape 17")
    assert "hidden shape" in contest.rows()[0].reason
    assert "hidden shape" not in repr(served(contest).snapshot())


def test_the_watcher_outlives_a_broken_settings_file(contest, monkeypatch):
    def wait_for(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    monkeypatch.setattr(index, "_POLL_S", 0.01)
    contest.add("a", 20.0)
    boards, changes = served(contest), []
    boards.watch(changes.append, lambda snapshot: None)
    try:
        contest.settings("name = ")
        wait_for(lambda: "not valid TOML" in str(changes[-1].faults))
        contest.add("b", 10.0)
        boards.refresh()
        assert places(boards.snapshot(frozen=True).leaderboard) == [("b", 1), ("a", 2)]
        contest.settings("name = 'Mended'")
        wait_for(lambda: boards.snapshot().leaderboard.competition.name == "Mended")
    finally:
        boards.close()
    contest.settings("name = ")
    with pytest.raises(UsageError, match="not valid TOML"):
        served(contest)


def test_a_new_record_draws_only_its_own_board_again(contest):
    write_problem(contest.root / "problems" / "other")
    contest.add("a", 20.0)
    contest.add("b", 30.0, problem="other")
    boards, drawn = served(contest), []

    class CountingLinks(Links):
        def entry(self, board, row):
            drawn.append(row.author)
            return super().entry(board, row)

    def pages():
        boards.refresh()
        site = Site(boards.snapshot().leaderboard, boards.snapshot().problems, CountingLinks())
        page = environment().get_template("problem.html")
        return [page.render(site=site, name=name) for name in ("double", "other")]

    before = pages()
    contest.add("c", 10.0)
    after = pages()
    assert drawn == ["a", "b", "c", "a"]
    assert after[1] == before[1]
    assert 'data-author="c"' in after[0]
