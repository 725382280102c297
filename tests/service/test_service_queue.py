"""The queue of a real server: turns, limits, bad requests, and one verdict whatever is killed."""

import concurrent.futures
import contextlib
import json
import re
import resource
import socket

import psutil
import pytest
from batch_support import WRONG_ENTRY, living, slow_entry, wait_until
from service_support import contest_root, records_in, running_service, set_rules
from support import DOUBLE_ENTRY, kh, write_problem

from harness.sandbox.requests import HARNESS_FAILED

NOT_PYTHON = "("
TEST = {"kind": "evaluate", "options": {"mode": "test"}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_service(contest_root(tmp_path_factory.mktemp("queue"))) as server:
        yield server


@pytest.fixture(autouse=True)
def no_rules(server):
    set_rules(server.root)
    yield
    server.pause(False)
    assert "Internal Server Error" not in server.log


def status_of(server, token, answer):
    return server.call("GET", f"/api/v1/jobs/{answer.json['id']}", token).json


def await_step(server, token, answer, text):
    wait_until(lambda: (status_of(server, token, answer)["progress"] or {}).get("text") == text)


def test_a_submission_is_stored_as_files_that_kh_leaderboard_reads(server):
    status = server.judged(server.token("ann"), name="first")
    assert status["notes"][0] == "Stored submissions/double/ann/first.py"
    assert status["notes"][-1].startswith("Rank 1")
    assert (server.root / "submissions/double/ann/first.py").read_text() == DOUBLE_ENTRY
    (local,) = json.loads(kh("leaderboard", "--json", cwd=server.root).stdout)["boards"][0]["entries"]
    assert [local] == server.board()
    assert server.judged(server.token("ann"), WRONG_ENTRY, name="first")["notes"] == ["Nothing was stored."]
    assert [local] == server.board()


def test_teams_take_turns_and_each_job_knows_its_place(server):
    flood, late = server.token("flood"), server.token("late")
    server.pause()
    many = [server.send(flood, NOT_PYTHON) for _ in range(5)]
    few = [server.send(late, NOT_PYTHON) for _ in range(2)]
    assert [status_of(server, flood, it)["place"] for it in many] == [1, 3, 5, 6, 7]
    assert [status_of(server, late, it)["place"] for it in few] == [2, 4]
    assert (
        server.call("POST", f"/api/v1/jobs/{many[0].json['id']}/cancel", flood).json["state"] == "cancelled"
    )
    assert status_of(server, late, few[0])["place"] == 1
    server.pause(False)
    verdicts = [(server.finished(flood, it)["result"] or {}).get("verdict") for it in many]
    assert verdicts == [None, *["compile_error"] * 4]
    # Those turns have been served, so the team that had the most is not behind for ever.
    server.pause()
    newcomer = server.token("newcomer")
    sent = [(token, server.send(token, NOT_PYTHON)) for token in (newcomer, newcomer, newcomer, flood)]
    assert status_of(server, *sent[-1])["place"] == 3


def test_a_key_gives_one_job_however_often_and_however_fast_it_is_sent(server):
    token = server.token("keyed")
    set_rules(server.root, "[service]\nsubmissions_per_hour = 1")
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(lambda _: server.send(token, NOT_PYTHON, key="k"), range(8)))
    assert sorted(it.status for it in answers) == [200] * 7 + [202]
    assert len({it.json["id"] for it in answers}) == 1
    assert server.send(token, WRONG_ENTRY, key="k").status == 409
    assert server.send(server.token("another"), NOT_PYTHON, key="k").status == 202


def test_limits_are_refused_with_their_number_and_a_time_to_wait(server):
    def refusal(answer):
        assert answer.status == 429 and 0 < int(answer.headers["Retry-After"]) <= 3600
        return answer.json["error"]

    token = server.token("limited")
    set_rules(server.root, "[service]\nsubmissions_per_hour = 2\nruns_per_hour = 1")
    with concurrent.futures.ThreadPoolExecutor(6) as threads:
        statuses = threads.map(lambda _: server.send(token, NOT_PYTHON).status, range(6))
    assert sorted(statuses) == [202] * 2 + [429] * 4
    hidden_run = server.send(token, kind="evaluate", options={"mode": "leaderboard"})
    assert "2 submissions an hour" in refusal(hidden_run)
    assert server.judged(token, NOT_PYTHON, **TEST) and "1 run an hour" in refusal(server.send(token, **TEST))

    set_rules(server.root, "[service]\nunfinished_jobs = 1\nrequests_per_minute = 3")
    server.pause()
    token = server.token("hasty")
    assert server.send(token, NOT_PYTHON).status == 202
    assert "1 unfinished" in refusal(server.send(token, NOT_PYTHON))
    assert "3 requests a minute" in refusal([server.call("GET", "/api/v1/me", token) for _ in range(2)][-1])
    assert server.call("GET", "/api/v1/me", server.token("calm")).status == 200


def entry(**files):
    return {"entry": {"path": "a", "files": files}}


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"problem": "doubel"}, 404),
        ({"kind": "tune"}, 400),
        ({"kind": "compare"}, 400),
        ({"name": "../up"}, 400),
        ({"name": "a\0b"}, 400),
        ({"name": "\ud800"}, 400),
        ({"key": "k" * 101}, 400),
        ({"kind": "compile", "arch": "sm_90; id"}, 400),
        ({"options": {"timeout_s": float("nan")}}, 400),
        ({"options": {"seed": 1}}, 400),
        ({"kind": "evaluate", "variant": {"precision": "fp16"}}, 400),
        (entry(**{"submission.py": DOUBLE_ENTRY, "../../x.py": ""}), 400),
        (entry(**{"submission.py": "#" * (2 << 20) + "\n"}), 413),
    ],
)
def test_a_bad_job_is_refused_in_words(server, fields, status):
    answer = server.send(server.token("careless"), **fields)
    assert answer.status == status and answer.json["error"]


def test_other_bad_requests_are_refused_and_odd_text_is_only_text(server):
    token = server.token("odd")
    for body in (b"", b"\xff", b"[" * 100_000, b"null"):
        assert server.call("POST", "/api/v1/jobs", token, body).status == 400
    assert server.call("POST", "/api/v1/jobs", token, b"", {"Content-Length": str(9 << 20)}).status == 413
    for path, status in (("jobs/" + "9" * 30, 404), ("jobs?before=x", 400), ("leaderboard?problem=%00", 404)):
        assert server.call("GET", f"/api/v1/{path}", token).status == status
    assert server.call("PUT", "/api/v1/jobs", token).status == 405
    assert server.call("GET", "/api/v1/me", token, headers={"Host": "elsewhere.invalid"}).status == 400
    for source in ("", "\0", "\ud800"):
        assert server.judged(token, source)["result"]["verdict"] == "compile_error"


def test_the_deadline_is_held_against_arrival(server):
    token = server.token("punctual")
    server.pause()
    in_time = server.send(token, f"{DOUBLE_ENTRY}# in time\n", name="a")
    set_rules(server.root, deadline=0)
    replacing = server.send(token, f"{DOUBLE_ENTRY}# late\n", name="a")
    assert replacing.status == 400 and "cannot replace" in replacing.text
    late = server.send(token, f"{DOUBLE_ENTRY}# late\n", name="b")
    assert "has passed" in late.json["notices"][0]["text"]
    server.pause(False)
    assert all(server.finished(token, it)["result"]["score_us"] for it in (in_time, late))
    rows = {row["name"]: row["status"] for row in server.board() if row["author"] == "punctual"}
    assert rows == {"a": "ranked", "b": "late"}


def test_a_slip_in_the_settings_leaves_the_last_good_ones(server):
    set_rules(server.root, start=1)
    assert server.call("GET", "/api/v1/problems").status == 403
    (server.root / "competition.toml").write_text("schema = ")
    assert server.call("GET", "/api/v1/problems").status == 403
    assert "The earlier settings still hold" in server.log


def test_cancelling_stops_a_running_job_and_frees_its_place(server):
    token = server.token("impatient")
    stuck = server.send(token, slow_entry(170))
    await_step(server, token, stuck, "loading")
    assert server.call("POST", f"/api/v1/jobs/{stuck.json['id']}/cancel", token).json["state"] == "cancelled"
    # A timed job on a CPU runs alone, so this one would wait for the first.
    after = server.send(token, kind="evaluate").json["id"]
    assert server.call("GET", f"/api/v1/jobs/{after}?wait=25", token).json["state"] == "done"
    assert status_of(server, token, stuck)["result"] is None


def test_one_team_leaves_room_for_another(server):
    hog, rival = server.token("hog"), server.token("rival")
    slots = server.call("GET", "/api/v1/devices", server.token("boss", organiser=True)).json["capacity"]
    if slots < 2:
        pytest.skip("needs a machine that takes two jobs at once")
    stuck = [server.send(hog, slow_entry(170), **TEST) for _ in range(slots)]
    await_step(server, hog, stuck[0], "loading")
    assert server.judged(rival, **TEST)["result"]["verdict"] == "accepted"
    assert [status_of(server, hog, it)["state"] for it in (stuck[0], stuck[-1])] == ["running", "waiting"]
    for job in reversed(stuck):
        server.call("POST", f"/api/v1/jobs/{job.json['id']}/cancel", hog)


def test_a_check_finds_a_place_when_every_slot_hangs(server):
    boss = server.token("boss", organiser=True)
    slots = server.call("GET", "/api/v1/devices", boss).json["capacity"]
    stuck = [server.send(boss, slow_entry(170), **TEST) for _ in range(slots + 1)]
    for job in stuck:
        await_step(server, boss, job, "loading")
    assert server.judged(server.token("checker"), **TEST)["result"]["verdict"] == "accepted"
    for job in stuck:
        assert server.call("POST", f"/api/v1/jobs/{job.json['id']}/cancel", boss).json["state"] == "cancelled"


def test_a_check_gets_in_between_the_calls_of_a_slow_entry_that_is_being_timed(server):
    hog = server.token("slow hog")
    source = """
import itertools, time
calls = itertools.count()
def custom_kernel(data):
    time.sleep(1.5 * (len(data[0]) == 4096 and next(calls) > 0))
    return 2 * data[0]
"""
    slow = server.send(hog, source)
    await_step(server, hog, slow, "timing")
    assert server.judged(server.token("quick rival"), **TEST)["result"]["verdict"] == "accepted"
    assert server.call("POST", f"/api/v1/jobs/{slow.json['id']}/cancel", hog).json["state"] == "cancelled"


def test_a_job_has_a_time_limit_as_a_whole(server):
    set_rules(server.root, "[service]\njob_timeout_s = 1")
    # No single call takes as long as the limit.
    source = "import time\ndef custom_kernel(data):\n    time.sleep(0.2)\n    return 2 * data[0]\n"
    result = server.judged(server.token("sleeper"), source)["result"]
    assert result["verdict"] == "timeout" and "1 s for a whole job" in result["message"]


def test_a_large_source_is_not_parsed_in_the_servers_process(server):
    def peak_mb():
        with open(f"/proc/{server.process.pid}/status") as status:
            return int(re.search(r"VmHWM:\s*(\d+)", status.read())[1]) >> 10

    before = peak_mb()
    # Its syntax tree takes over 200 MB.
    result = server.judged(server.token("tabler"), f"T = [{'1,' * 310_000}]\n{DOUBLE_ENTRY}")["result"]
    assert "too large" in result["message"] and peak_mb() - before < 100


def test_idle_connections_make_way_for_new_ones(server):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    with contextlib.ExitStack() as stack:
        address = ("127.0.0.1", server.port)
        idle = [stack.enter_context(socket.create_connection(address, timeout=60)) for _ in range(2150)]
        assert idle[0].recv(1) == b""
        assert server.call("GET", "/healthz").status == 200
    assert server.log.count("the idle ones are being closed") == 1


def test_a_server_that_cannot_write_is_not_healthy(server):
    process = psutil.Process(server.process.pid)
    soft, hard = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (0, hard))
    answer = server.call("GET", "/healthz")
    process.rlimit(psutil.RLIMIT_FSIZE, (soft, hard))
    assert answer.status == 503 and "disk" in answer.text and str(server.root) not in answer.text
    assert server.call("GET", "/healthz").status == 200


def test_two_entries_are_compared(server):
    rival = {"path": "b.py", "files": {"submission.py": "def custom_kernel(data):\n    return 2 * data[0]\n"}}
    status = server.judged(server.token("ann"), kind="compare", rival=rival)
    assert status["comparison"]["second"] == "b.py" and status["comparison"]["overall"]["ratio"] > 0


def test_after_kills_at_each_stage_every_submission_has_one_verdict_and_one_record(server):
    token, before = server.token("survivor"), len(records_in(server.root))
    # A file where the team's folder should be stops the clerk between the record and the source.
    (obstacle := server.root / "submissions" / "double" / "survivor").write_text("")
    half_stored = server.send(token, f"{DOUBLE_ENTRY}# stored\n", name="stored")
    wait_until(lambda: "keeps trying" in server.log)
    assert status_of(server, token, half_stored)["state"] == "running"
    running = server.send(token, slow_entry(1), name="running")
    await_step(server, token, running, "loading")
    server.pause()
    waiting = server.send(token, f"{DOUBLE_ENTRY}# waiting\n", name="waiting")
    server.kill()
    obstacle.unlink()
    server.pause(False)
    server.start()
    for answer in (half_stored, running, waiting):
        assert server.finished(token, answer)["result"]["verdict"] == "accepted"
    assert len(records_in(server.root)) == before + 3
    assert [row["runs"] for row in server.board() if row["author"] == "survivor"] == [1, 1, 1]


def test_a_name_keeps_the_last_source_that_was_sent_under_it(server):
    token, boss = server.token("renamer"), server.token("boss", organiser=True)
    old = server.judged(token, f"{DOUBLE_ENTRY}# old\n", name="same")["id"]
    server.judged(token, f"{DOUBLE_ENTRY}# new\n", name="same")
    server.act(boss, "job", "rejudge", [old], "To be sure.")
    assert "has replaced this entry" in server.finished(token, old + 2)["notes"][0]
    assert (server.root / "submissions/double/renamer/same.py").read_text().endswith("# new\n")
    assert server.send(token, name="Same").status == 400


def test_a_job_that_breaks_the_harness_ends_and_three_in_a_row_take_the_machine_out(server):
    token = server.token("unlucky")
    write_problem(
        server.root / "problems" / "fatal",
        reference=f"import os\nos._exit({HARNESS_FAILED})\nreference = abs\n",
    )
    wait_until(lambda: server.call("GET", "/api/v1/problems/fatal").status == 200)
    status = server.judged(token, problem="fatal", **TEST)
    assert (
        status["result"]["verdict"] == "harness_error"
        and "no fault of the entry" in status["result"]["message"]
    )
    assert server.log.count(f"Job {status['id']} failed") == 3 and "takes no jobs" not in server.log
    for _ in range(2):
        server.send(token, problem="fatal", **TEST)
    wait_until(lambda: "3 jobs in a row failed" in server.log)


def kill_children(server):
    # All are stopped first, so that no supervisor lives to report how its child died.
    children = psutil.Process(server.process.pid).children(recursive=True)
    for act in (psutil.Process.suspend, psutil.Process.kill):
        for process in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                act(process)


def test_a_killed_judge_or_a_broken_machine_costs_no_verdict(tmp_path, monkeypatch):
    # A link, because a worker that is just starting would make a real folder again after it was removed.
    (folder := tmp_path / "folder").mkdir()
    (scratch := tmp_path / "scratch").symlink_to(folder)
    monkeypatch.setenv("TMPDIR", str(scratch))
    with running_service(contest_root(tmp_path), warm=False) as server:
        token = server.token("ann")
        job = server.send(token, slow_entry(1))
        await_step(server, token, job, "loading")
        kill_children(server)
        assert server.finished(token, job)["result"]["verdict"] == "accepted"

        checks = [(it, server.send(it, slow_entry(170), **TEST)) for it in map(server.token, ("bo", "cy"))]
        for check in checks:
            await_step(server, *check, "loading")
        job = server.send(token, f"{DOUBLE_ENTRY}# second\n")
        scratch.unlink()
        kill_children(server)
        # Two jobs met the one fault, and the rest did not double for that.
        wait_until(lambda: server.log.count("takes no jobs") >= 2)
        assert server.log.count("takes no jobs for 5 s") == 2
        for checker, check in checks:
            server.call("POST", f"/api/v1/jobs/{check.json['id']}/cancel", checker)
        assert server.call("GET", "/healthz").status == 503
        wait_until(lambda: status_of(server, token, job)["state"] == "waiting")
        scratch.symlink_to(folder)
        assert server.finished(token, job)["result"]["verdict"] == "accepted"
        assert len(records_in(server.root)) == 2

        family = psutil.Process(server.process.pid).children(recursive=True)
        assert server.stop() == 143
        wait_until(lambda: not living(family))
