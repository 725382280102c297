"""A real server's result is final, its sources are private, and an organiser's slip loses nothing."""

import html
import itertools
import json
import shutil
import subprocess

import pytest
from batch_support import slow_entry, wait_until
from service_support import contest_root, records_in, running_service, set_rules
from support import DOUBLE_ENTRY, DOUBLE_REFERENCE, write_problem

from harness.contest.board.index import read_leaderboard
from harness.contest.site.pages import site_pages
from harness.contest.store.contest import read_contest
from harness.core.timestamps import now

TRITON_ENTRY = """
import torch, triton, triton.language as tl

@triton.jit
def twice(x, out, n):
    at = tl.arange(0, 4096)
    tl.store(out + at, 2 * tl.load(x + at, at < n), at < n)

def custom_kernel(data):
    out = torch.empty_like(data[0])
    twice[(1,)](data[0], out, out.numel())
    return out
"""
_numbers = itertools.count()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_service(contest_root(tmp_path_factory.mktemp("contest"))) as server:
        server.boss = server.token("boss", organiser=True)
        yield server


@pytest.fixture(autouse=True)
def problem(server):
    """A problem for this test alone, so that a change to it judges no other test's entries again."""
    set_rules(server.root)
    folder = write_problem(server.root / "problems" / f"p{next(_numbers)}")
    wait_until(lambda: server.call("GET", f"/api/v1/problems/{folder.name}").status == 200)
    yield folder
    server.pause(False)
    shutil.rmtree(folder)
    for kept in ("submissions", "leaderboard"):
        shutil.rmtree(server.root / kept / folder.name, ignore_errors=True)
    assert "Traceback" not in server.log


def rows(server):
    return {(row["author"], row["name"]): row for row in server.board()}


def admin_page(server):
    return html.unescape(server.call("GET", "/admin/", server.boss).text)


def said_by(server, page, action, ids):
    """What the page says after an action. The message travels in a cookie."""
    fields = {"action": action, "_selected_action": ids, "reason": "Why.", "index": 0}
    cookies = server.post_form(f"/admin/service/{page}/", server.boss, **fields).headers.get_all("Set-Cookie")
    headers = {"Cookie": "; ".join(it.partition(";")[0] for it in cookies)}
    return html.unescape(server.call("GET", "/admin/", server.boss, headers=headers).text)


def last_job(server, token):
    return server.finished(token, server.call("GET", "/api/v1/jobs", token).json["jobs"][0]["id"])


def is_public(server, problem):
    page = server.call("GET", f"/problems/{problem.name}").text
    entry = page[page.index('href="/entries/') :].split('"')[1]
    return "# SECRET" in server.call("GET", entry).text


def test_nothing_sent_after_the_deadline_or_by_an_organiser_moves_the_result(server, problem):
    winner, rival = server.token("winner"), server.token("rival")
    server.judged(winner, problem=problem.name, name="k")
    trial = server.judged(server.boss, problem=problem.name, name="k")
    assert trial["notes"][-1].startswith("Not ranked, as an organiser sent it")
    set_rules(server.root, deadline=0)
    before = rows(server)["winner", "k"]
    assert (before["rank"], before["runs"]) == (1, 1)
    server.judged(rival, problem=problem.name, name="k")
    assert "does not count" in server.judged(winner, problem=problem.name, name="k")["notes"][-1]
    assert rows(server)["winner", "k"] == before
    (standings,) = server.call("GET", "/api/v1/leaderboard?json=true").json["json"]["standings"]
    assert [it["author"] for it in standings["authors"]] == ["winner"]


def test_the_rules_bind_every_job_and_the_timely_entry_ranks_when_a_rejudge_accepts_both(server, problem):
    token, waived = server.token("twice"), {"options": {"require_kernel": False, "robust": False}}
    set_rules(server.root, "rules.require_kernel = true")
    timely = server.judged(token, problem=problem.name, name="k", **waived)
    set_rules(server.root, "rules.require_kernel = true", deadline=0)
    late = server.judged(token, f"{DOUBLE_ENTRY}# late\n", problem=problem.name, name="k")
    assert timely["result"]["verdict"] == late["result"]["verdict"] == "rule_violation"
    assert timely["result"]["environment"]["settings"]["robust"]
    settings = server.root / "competition.toml"
    settings.write_text(settings.read_text().replace("true", "false"))
    for job in (late, timely):
        server.act(server.boss, "job", "rejudge", [job["id"]], "The rule is lifted.")
        assert last_job(server, token)["result"]["verdict"] == "accepted"
    row = rows(server)["twice", "k"]
    assert (row["rank"], row["submitted_at"]) == (1, timely["arrived_at"])
    server.act(server.boss, "job", "rejudge", [late["id"]], "Once more.")
    assert "came in before the deadline" in last_job(server, token)["notes"][1]
    assert (server.root / "submissions" / problem.name / "twice" / "k.py").read_text() == DOUBLE_ENTRY


def test_a_teammates_slower_entry_or_an_untimed_one_leaves_the_ranked_one(server, problem):
    first, second = server.token("pair"), server.token("mate")
    with server.database() as database:
        team = "select team_id from service_account where username = 'pair'"
        database.execute(f"update service_account set team_id = ({team}) where username = 'mate'")
    server.judged(first, problem=problem.name, name="entry")
    before = rows(server)["pair", "entry"]["record"]
    slower = "import time\ndef custom_kernel(data):\n    time.sleep(0.03)\n    return 2 * data[0]\n"
    for token, source, why in (
        (second, slower, "is a teammate's and is faster"),
        (first, TRITON_ENTRY, "is ranked"),
    ):
        status = server.judged(token, source, problem=problem.name, name="entry")
        assert why in status["notes"][1] and status["name"].startswith("entry-")
        assert (
            server.root / "submissions" / problem.name / "pair" / f"{status['name']}.py"
        ).read_text() == source
        row = rows(server)["pair", "entry"]
        assert (row["rank"], row["record"]) == (1, before)


def test_sources_stay_private_until_the_end_on_the_server_and_in_a_clone(server, problem, tmp_path):
    def in_a_clone():
        shutil.rmtree(clone := tmp_path / "clone", ignore_errors=True)
        git = ["git", f"--git-dir={tmp_path / 'git'}", f"--work-tree={server.root}"]
        for words in (["init"], ["add", "--all"], ["checkout-index", "--all", f"--prefix={clone}/"]):
            subprocess.run([*git, *words], check=True, capture_output=True)
        assert not (clone / ".kh").exists() and records_in(clone)
        return any("# SECRET" in render() for render in site_pages(read_leaderboard(clone)).values())

    server.judged(server.token("private"), f"{DOUBLE_ENTRY}# SECRET\n", problem=problem.name)
    for times in ({}, {"deadline": 1}, {"deadline": 0, "unfreeze": 1}):
        set_rules(server.root, **times)
        assert not is_public(server, problem) and not in_a_clone(), times

    set_rules(server.root, deadline=3 / 3600)
    deadline = server.call("GET", "/api/v1/leaderboard?json=true").json["json"]["competition"]["deadline"]
    set_rules(server.root, "deadline = 2999-01-01T00:00:00")
    wait_until(lambda: now() > deadline)
    assert not is_public(server, problem) and "no time zone" in admin_page(server)
    set_rules(server.root, deadline=0)
    assert is_public(server, problem) and in_a_clone() and "no time zone" not in admin_page(server)


def test_a_broken_settings_file_applies_none_of_itself_and_the_admin_pages_say_so(server, problem):
    job = server.judged(server.token("cheat"), problem=problem.name, name="k")["id"]
    set_rules(server.root, "[service]\nteam_size = 0", deadline=-1)
    assert rows(server)["cheat", "k"]["status"] == "ranked" and "'service.team_size' is 0" in admin_page(
        server
    )
    assert "team_size" not in server.call("GET", "/admin/login/").text
    server.act(server.boss, "job", "disqualify", [job], "Why.")
    assert rows(server)["cheat", "k"]["status"] == "disqualified"

    with server.database() as database:
        (team,) = database.execute("select id from service_team where name = 'cheat'").fetchone()
    said = said_by(server, "team", "reinstate", [team])
    assert "lifted: 0" in said and "still disqualified. Lift that in Jobs" in said
    (server.root / "disqualified.json").write_text("{")
    assert "Nothing was done" in said_by(server, "job", "reinstate", [job])
    assert rows(server)["cheat", "k"]["status"] == "disqualified"
    (server.root / "disqualified.json").unlink()

    set_rules(server.root, 'problems = ["doubel"]\nweights = { dobble = 2 }')
    assert all(f"lists '{name}'" in admin_page(server) for name in ("doubel", "dobble"))
    (server.root / "competition.toml").unlink()
    assert "competition.toml is missing" in admin_page(server)


def test_jobs_wait_for_a_broken_problem_and_stale_entries_are_judged_again(server, problem):
    token, settings, reference = server.token("patient"), problem / "problem.toml", problem / "reference.py"
    text = settings.read_text()
    settings.write_text("[")
    wait_until(lambda: "not valid TOML" in admin_page(server))
    job = server.send(token, problem=problem.name, name="k").json
    wait_until(lambda: f"The jobs for '{problem.name}' wait, since" in server.log)
    assert server.judged(token, "(", kind="evaluate")["state"] == "done"
    assert server.call("GET", f"/api/v1/jobs/{job['id']}", token).json["state"] == "waiting"

    reference.write_text(f"{DOUBLE_REFERENCE}\nundefined_name\n")
    settings.write_text(text)
    assert server.finished(token, job["id"])["result"]["verdict"] == "problem_error"
    for code, status in (
        (DOUBLE_REFERENCE, "ranked"),
        (DOUBLE_REFERENCE.replace("2 * x\n", "3 * x\n"), "failed"),
    ):
        reference.write_text(code)
        wait_until(lambda status=status: [row["status"] for row in server.board()] == [status])
    assert server.board()[0]["submitted_at"] == job["arrived_at"]
    assert len(server.call("GET", "/api/v1/jobs", token).json["jobs"]) == 4


def test_after_the_deadline_only_an_organiser_has_entries_judged_again(server, problem):
    token = server.token("settled")
    jobs = [server.judged(token, f"{DOUBLE_ENTRY}# {it}", problem=problem.name, name=it)["id"] for it in "ab"]
    set_rules(server.root, deadline=0)
    final = rows(server)
    (problem / "reference.py").write_text(DOUBLE_REFERENCE.replace("2 * x\n", "3 * x\n"))
    wait_until(lambda: "the boards stay as they are" in admin_page(server))
    for job in jobs:
        assert rows(server) == final
        server.act(server.boss, "job", "rejudge", [job], "The reference was wrong.")
        assert last_job(server, token)["result"]["verdict"] == "wrong_answer"
    assert [row["status"] for row in server.board()] == ["failed"] * 2
    assert len(server.call("GET", "/api/v1/jobs", token).json["jobs"]) == 4


def test_a_rejudge_takes_in_a_job_that_is_running(server, problem):
    token = server.token("slow")
    job = server.send(token, slow_entry(1), problem=problem.name, name="k").json["id"]
    wait_until(lambda: server.call("GET", f"/api/v1/jobs/{job}", token).json["state"] == "running")
    assert "Queued 1." in said_by(server, "job", "rejudge", [job])
    assert server.finished(token, job)["id"] != last_job(server, token)["id"]
    assert rows(server)["slow", "k"]["runs"] == 2


def test_a_bundled_problem_is_offered_only_if_listed_and_never_in_place_of_ones_own(server, tmp_path):
    def title():
        answer = server.call("GET", "/api/v1/problems/top_k")
        return answer.status == 200 and json.dumps(answer.json)

    assert not title()
    set_rules(server.root, 'problems = ["top_k"]')
    bundled = title()
    own = write_problem(server.root / "problems" / "top_k")
    wait_until(lambda: title() not in (bundled, False))
    own.rename(tmp_path / "away")
    wait_until(lambda: "problems/top_k/problem.toml is missing" in admin_page(server))
    token = server.token("loyal")
    job = server.send(token, problem="top_k", kind="evaluate", options={"mode": "test"})
    wait_until(lambda: "The jobs for 'top_k' wait, since" in server.log)
    after_a_restart = read_contest(server.root).problems
    assert "top_k" in after_a_restart.broken and "top_k" not in after_a_restart.offered
    (tmp_path / "away").rename(own)
    assert server.finished(token, job)["result"]["verdict"] == "accepted"
