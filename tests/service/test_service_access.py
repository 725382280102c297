"""Who may see and do what, asked of a real server. The table is the one in docs/hosting.md."""

import json
import re
import subprocess
import sys

import pytest
from batch_support import wait_until
from browser_support import DESKTOP, chromium, watched_page
from model_support import model, write_model
from service_support import contest_root, running_service, set_rules
from support import DOUBLE_ENTRY, DOUBLE_INPUTS, REPO, kh

from harness.core.codec import encode
from harness.formats.catalog import describe

HIDDEN_SIZE = "31337"
INPUTS = f"{DOUBLE_INPUTS}\ndef hidden_shapes(rng):\n    return [{{'N': {HIDDEN_SIZE}}}]\n"
OWNERS_WORDS = "only_ann_wrote_this"
ROLES = ("nobody", "revoked", "banned", "rival", "owner", "organiser")
OPEN, ACCOUNTS = (200, 401, 403, 200, 200, 200), (401, 401, 403, 200, 200, 200)
QUEUED, ITS_TEAM = (401, 401, 403, 202, 202, 202), (401, 401, 403, 404, 200, 200)
ORGANISERS, ADMIN = (401, 401, 403, 403, 403, 200), (302, 401, 403, 302, 302, 200)
# The method, the path, the status for each of ROLES, and whether entrants must wait for the start.
TABLE = [
    ("GET", "/healthz", OPEN, False),
    ("GET", "/health", OPEN, False),
    ("GET", "/api/v1/me", ACCOUNTS, False),
    ("GET", "/api/v1/problems", OPEN, True),
    ("GET", "/api/v1/problems/double", OPEN, True),
    ("GET", "/api/v1/leaderboard", OPEN, True),
    ("GET", "/api/v1/devices", ACCOUNTS, False),
    ("GET", "/api/v1/jobs", ACCOUNTS, False),
    ("POST", "/api/v1/jobs", QUEUED, True),
    ("GET", "/api/v1/jobs/1", ITS_TEAM, False),
    ("GET", "/api/v1/jobs/1/ncu-rep", (401, 401, 403, 404, 404, 404), False),
    ("POST", "/api/v1/jobs/1/cancel", ITS_TEAM, False),
    ("GET", "/api/v1/nothing", (404, 401, 403, 404, 404, 404), False),
    ("GET", "/leaderboards", OPEN, True),
    ("GET", "/gpus/double", OPEN, True),
    ("GET", "/auth/init", (400, 401, 403, 400, 400, 400), False),
    ("POST", "/user/join", (400, 401, 403, 400, 400, 400), False),
    ("POST", "/submission/double/cpu/test", QUEUED, True),
    ("POST", "/double/cpu/profile", ACCOUNTS, True),
    ("GET", "/user/submissions", ACCOUNTS, False),
    ("GET", "/user/submissions/1", ITS_TEAM, False),
    ("DELETE", "/user/submissions/1", (401, 401, 403, 404, 409, 409), False),
    ("POST", "/evaluate", ORGANISERS, False),
    ("GET", "/status/task", ORGANISERS, False),
    ("GET", "/results/task", ORGANISERS, False),
    ("GET", "/admin/", ADMIN, False),
    *(
        ("GET", f"/admin/service/{page}/", ADMIN, False)
        for page in ("account", "invitation", "job", "job/1/change", "machine", "team", "token")
    ),
]
NOT_PYTHON = "("
UPLOAD = (
    f'--b\r\nContent-Disposition: form-data; name="file"; filename="a.py"\r\n\r\n{NOT_PYTHON}\r\n--b--\r\n'
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_service(contest_root(tmp_path_factory.mktemp("access"), inputs=INPUTS)) as server:
        server.tokens = {role: server.token(role, role == "organiser") for role in ROLES[1:]}
        server.tokens["nobody"] = None
        boss = server.tokens["organiser"]
        first = server.judged(server.tokens["owner"], f"# {OWNERS_WORDS}\n{DOUBLE_ENTRY}", name="first")
        assert (first["id"], first["result"]["verdict"]) == (1, "accepted")
        server.act(boss, "token", "revoke", [1])
        server.act(boss, "account", "ban", [2], "Two accounts.")
        yield server


@pytest.fixture(autouse=True)
def no_rules(server):
    set_rules(server.root)


def ask(server, method, path, role):
    token = server.tokens[role]
    if (method, path) == ("POST", "/api/v1/jobs"):
        return server.send(token, NOT_PYTHON)
    if path == "/evaluate":
        return server.call(
            method, path, token, {"task_id": "task", "reference_code": "(", "kernel_code": "("}
        )
    if method == "POST" and not path.startswith("/api/"):
        return server.call(
            method, path, token, UPLOAD.encode(), {"Content-Type": "multipart/form-data; boundary=b"}
        )
    return server.call(method, path, token)


def test_each_route_answers_each_role_as_the_table_says(server):
    for method, path, statuses, _ in TABLE:
        answers = {role: ask(server, method, path, role) for role in ROLES}
        assert tuple(it.status for it in answers.values()) == statuses, (method, path)
        assert "Two accounts." in answers["banned"].text
        assert not any(OWNERS_WORDS in answers[role].text for role in ROLES[:4]), path
        for role in ROLES[:5]:
            assert HIDDEN_SIZE not in answers[role].text and str(server.root) not in answers[role].text, path
    assert "Traceback" not in server.log


def test_before_the_start_only_an_organiser_meets_a_problem(server):
    set_rules(server.root, start=1)
    for method, path, statuses, waits in TABLE:
        if waits:
            answer = ask(server, method, path, "owner")
            assert answer.status == 403 and "has not started" in answer.text, path
            assert ask(server, method, path, "organiser").status == statuses[-1], path


def test_the_table_has_every_route_for_programs_and_the_migrations_are_complete(server):
    script = """
import json, pathlib, sys
from harness.service.settings import configure
configure(pathlib.Path(sys.argv[1]))
from django.core.management import call_command
call_command("makemigrations", "service", check_changes=True, dry_run=True, verbosity=0)
from django.urls import get_resolver, resolve
def views(patterns):
    for it in patterns:
        yield from views(it.url_patterns) if hasattr(it, "url_patterns") else [it]
tested = {resolve(path).func for path in json.loads(sys.argv[2])}
print([str(it) for it in views(get_resolver().url_patterns)
       if hasattr(it.callback, "is_api") and it.callback not in tested])
"""
    paths = json.dumps([row[1] for row in TABLE])
    finished = subprocess.run(
        [sys.executable, "-c", script, server.root, paths], cwd=REPO, capture_output=True
    )
    assert (finished.returncode, finished.stdout) == (0, b"[]\n"), finished.stderr.decode()


TELLTALE = """
seen = []

def custom_kernel(data):
    size = data[0].numel()
    print("size", size)
    seen.append(size)
    if size == {fails_at}:
        {fault}
    return data[0] + data[0]
"""


@pytest.mark.parametrize(
    ("fails_at", "fault", "verdict"),
    [
        ("31000 + 337", "raise ValueError(seen)", "runtime_error"),
        ("31000 + 337", "return data[0] * 0 + size", "wrong_answer"),
        ("4096", "raise ValueError(seen)", "runtime_error"),
        ("0", "pass", "accepted"),
    ],
)
def test_nothing_of_a_hidden_case_reaches_the_entrant(server, fails_at, fault, verdict):
    token = server.tokens["owner"]
    status = server.send(token, TELLTALE.format(fails_at=fails_at, fault=fault)).json
    told = [status]
    while status["state"] != "done":
        status = server.call(
            "GET", f"/api/v1/jobs/{status['id']}?wait=25&seen={status['version']}", token
        ).json
        told.append(status)
    told.append(server.call("GET", f"/user/submissions/{status['id']}", token).json)
    whole = server.finished(server.tokens["organiser"], status["id"])["result"]
    assert status["result"]["verdict"] == whole["verdict"] == verdict
    assert HIDDEN_SIZE in whole["log"]
    assert ("Map: " in whole["detail"]) == (verdict == "wrong_answer") and "Map: " not in json.dumps(told)
    assert not re.search(rf"(?<![\d.]){HIDDEN_SIZE}\b|{whole['seed']}", json.dumps(told))


def test_a_step_does_not_name_a_hidden_case(server):
    token, slow = server.tokens["owner"], "import time; time.sleep(60)"
    status = server.send(token, TELLTALE.format(fails_at="31000 + 337", fault=slow)).json
    path = f"/api/v1/jobs/{status['id']}"
    wait_until(lambda: "checking a hidden case" in server.call("GET", path, token).text, 50)
    assert server.call("POST", f"{path}/cancel", token).json["state"] == "cancelled"


def test_a_run_shows_its_log_and_its_error_but_no_seed(server):
    source = TELLTALE.format(fails_at=64, fault="raise ValueError('my own words')")
    result = server.judged(server.tokens["owner"], source, kind="evaluate")["result"]
    assert "size 7" in result["log"] and "my own words" in result["message"]
    assert result["seed"] is result["replay"] is result["debug"] is None


@pytest.mark.parametrize(
    "fields",
    [
        {"options": {"timeout_s": 9999}},
        {"options": {"memory_gb": 9999}},
        {"kind": "evaluate", "options": {"static_checks": False}},
        {"kind": "evaluate", "options": {"mode": "leaderboard", "seed": 1}},
        {"options": {"allow_partial_sandbox": True}},
        {"variant": {"tolerance": 10}},
    ],
)
def test_only_an_organiser_changes_the_rules_of_a_job(server, fields):
    assert server.send(server.tokens["owner"], **fields).status == 403
    assert server.send(server.tokens["organiser"], NOT_PYTHON, **fields).status == 202


def test_only_an_organiser_sends_a_problem_and_a_name_is_never_a_path(server, tmp_path):
    path = write_model(tmp_path, "x * 2")
    fields = {"source": model("x + x"), "kind": "evaluate", "options": {"mode": "test"}}
    whole = encode(describe(path))
    assert server.send(server.tokens["owner"], problem=whole, **fields).status == 403
    assert (
        server.judged(server.tokens["organiser"], problem=whole, **fields)["result"]["verdict"] == "accepted"
    )
    for name in (str(path), "problems/double", "../contest/problems/double", "double\0"):
        assert server.send(server.tokens["organiser"], problem=name, **fields).status == 404


def test_the_freeze_hides_new_results_until_the_deadline(server):
    token = server.token("frozen")
    server.judged(token, name="same")
    set_rules(server.root, freeze=0, deadline=1)
    asked = ("/api/v1/leaderboard?json=true&all=true&shapes=true", "/api/v1/leaderboard", "/api/v1/problems")
    before = [server.call("GET", path, token).text for path in asked]
    replacing = server.judged(token, f"{DOUBLE_ENTRY}# better\n", name="same")
    server.judged(token, name="new")
    assert replacing["result"]["score_us"] and "frozen" in replacing["notes"][-1]
    assert [server.call("GET", path, token).text for path in asked] == before
    assert "new" in {row["name"] for row in server.board(server.tokens["organiser"])}
    set_rules(server.root, freeze=-1, deadline=0)
    assert "new" in {row["name"] for row in server.board()}


def test_a_disqualification_and_its_reason_are_on_the_board_and_in_the_workspace(server):
    boss, reason = server.tokens["organiser"], "It reads <b>the</b> answer."
    job = server.judged(server.token("cheat"), f"{DOUBLE_ENTRY}# cheat\n")["id"]

    def standing(rows):
        return [(row["status"], row["reason"]) for row in rows if row["author"] == "cheat"]

    server.act(boss, "job", "disqualify", [job])
    assert standing(server.board()) == [("ranked", "")], "a reason is needed"
    server.act(boss, "job", "disqualify", [job], reason)
    local = json.loads(kh("leaderboard", "--all", "--json", cwd=server.root).stdout)["boards"][0]["entries"]
    assert standing(server.board()) == standing(local) == [("disqualified", reason)]
    server.act(boss, "job", "reinstate", [job])
    assert standing(server.board()) == [("ranked", "")]


def test_a_copy_is_shown_to_the_organiser_alone(server):
    original = "def custom_kernel(data):\n    left = data[0] * 3\n    return left - data[0]\n"
    disguised = '"""Mine."""\ndef custom_kernel(args):\n\n  y = args[0]*3  # my idea\n  return y - args[0]\n'
    other = original.replace("* 3", "* 1").replace("left -", "left +")
    jobs = [server.judged(server.token(f"team{n}"), it) for n, it in enumerate((original, disguised, other))]
    with server.database() as database:
        query = "select copy_of_id from service_job where id >= ? order by id"
        assert database.execute(query, [jobs[0]["id"]]).fetchall() == [(None,), (jobs[0]["id"],), (None,)]
    page = server.call("GET", "/admin/service/job/?copy_of__isempty=0", server.tokens["organiser"]).text
    assert f"Job {jobs[0]['id']} of team0" in page
    assert "team0" not in json.dumps(jobs[1])


def test_the_organisers_pages_of_jobs_cut_nothing_off(server):
    job = server.judged(server.token("The Analytical Engines"), f"({'x' * 500}")["id"]
    headers = {"Authorization": f"Bearer {server.tokens['organiser']}"}
    with chromium() as browser:
        page, troubles = watched_page(
            browser, base_url=server.url, viewport=DESKTOP, extra_http_headers=headers
        )
        for path, boxes in (("", ".results"), (f"{job}/change/", ".field-source, .field-source pre")):
            page.goto(f"/admin/service/job/{path}")
            hidden = page.locator(boxes).evaluate_all("all => all.map(it => it.scrollWidth - it.clientWidth)")
            assert set(hidden) == {0} and not troubles


def test_a_rejudging_keeps_the_arrival_and_shows_its_reason(server):
    token, boss = server.token("judged twice"), server.tokens["organiser"]
    first = server.judged(token, f"{DOUBLE_ENTRY}# twice\n", name="twice")

    def rejudged():
        server.act(boss, "job", "rejudge", [first["id"]], "The GPU was hot.")
        again = server.finished(token, server.call("GET", "/api/v1/jobs", token).json["jobs"][0]["id"])
        assert "The GPU was hot." in again["notices"][0]["text"]
        return next(row for row in server.board() if row["name"] == "twice")

    set_rules(server.root, deadline=0)
    row = rejudged()
    assert (row["status"], row["runs"], row["submitted_at"]) == ("ranked", 2, first["arrived_at"])


def test_an_entry_reaches_neither_the_port_nor_the_database_nor_the_secrets(server):
    private = server.root / ".kh" / "service"
    source = f"""
import os, socket
def attempt(deed):
    try:
        deed()
    except OSError:
        print("refused")
attempt(lambda: socket.create_connection(("127.0.0.1", {server.port}), timeout=5))
attempt(lambda: open({str(private / "db.sqlite3")!r}).close())
attempt(lambda: open({str(private / "secret-key")!r}).close())
attempt(lambda: os.listdir({str(server.root / "submissions")!r}))
attempt(lambda: open("/proc/{server.process.pid}/environ").close())
{DOUBLE_ENTRY}"""
    options = {"mode": "test", "static_checks": False}
    result = server.judged(server.tokens["organiser"], source, kind="evaluate", options=options)["result"]
    assert (result["verdict"], result["log"].split()) == ("accepted", ["refused"] * 5)
    assert private.stat().st_mode & 0o777 == 0o700
    stored = b"".join(path.read_bytes() for path in private.glob("db.sqlite3*"))
    assert server.tokens["owner"].encode() not in stored
