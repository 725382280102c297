"""Each page, for each kind of viewer, at each stage of a contest."""

import datetime
import http.cookiejar
import json
import re
import subprocess
import sys
import urllib.error
import urllib.parse
import urllib.request

import pytest
from board_support import Contest, Html
from service_support import running_service, set_rules
from support import DOUBLE_ENTRY, DOUBLE_INPUTS

from harness.core.result import TIMING_METHODS, CaseResult, Environment
from harness.core.timestamps import timestamp
from harness.core.verdict import Finding

PROBLEMS = 'problems = ["double"]'
HIDDEN = DOUBLE_INPUTS + "\ndef hidden_shapes(rng):\n    return [{'N': 31337}]\n"
# It writes the hidden shape into its output and its error.
TELLTALE = """\
def custom_kernel(data):
    print("SAW", len(data[0]))
    if len(data[0]) > 5000:
        raise ValueError(f"SAW {len(data[0])}")
    return 2 * data[0]  # OWN_WORDS
"""
VIEWERS = ("nobody", "rival", "owner", "organiser")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    contest = Contest(tmp_path_factory.mktemp("pages") / "contest")
    (contest.root / "problems" / "double" / "inputs.py").write_text(HIDDEN)
    finding = Finding("a-rule", "warning", "OWN_WORDS", 1)
    contest.add("owner", 20.0, source="# OWN_WORDS\n", seed=987654321, findings=(finding,))
    hidden = CaseResult("hidden", "N=31337", {"N": 31337}, False, 1)
    told = {"message": "SAW 31337", "detail": "SAW 31337", "cases": (hidden,)}
    contest.add("owner", None, "refused", source="# OWN_WORDS 2\n", **told)
    contest.add("rival", 30.0)
    ten_minutes_ago = timestamp(datetime.datetime.now(datetime.UTC) - datetime.timedelta(minutes=10))
    contest.add("latecomer", 7.77, submitted_at=ten_minutes_ago)
    with running_service(contest.root) as server:
        server.contest = contest
        server.tokens = {name: server.token(name, name == "organiser") for name in VIEWERS[1:]}
        server.job = server.judged(server.tokens["owner"], TELLTALE)["id"]
        links = crawl(server, "organiser")
        server.entry = next(link for link in links if link.endswith("/owner/k"))
        yield server
        assert "Traceback" not in server.log


def get(server, viewer, path):
    return server.call("GET", path, server.tokens.get(viewer))


def crawl(server, viewer, *starts):
    """The text of every page that can be reached."""
    pages, pending = {}, ["/", *starts]
    while pending:
        if (path := pending.pop()) not in pages:
            answer = get(server, viewer, path)
            assert answer.status < 500 and "script-src 'self'" in answer.headers["Content-Security-Policy"]
            pages[path] = answer.text
            links = (link.partition("#")[0] for link in Html(answer.text).links)
            pending += [it for it in links if re.match("/(?!admin|static|sign-)", it)]
    return pages


@pytest.mark.parametrize(
    ("times", "path", "statuses"),
    [
        ({"start": 1}, "/", "200 200 200 200"),
        ({"start": 1}, "/problems/double", "403 403 403 200"),
        ({"start": 1}, "/problems/unknown", "403 403 403 404"),
        ({"start": 1}, "/authors/owner", "403 403 403 200"),
        ({"start": 1}, "{entry}", "403 403 403 200"),
        ({"start": 1}, "{entry}/source", "403 403 403 200"),
        ({}, "{entry}/source", "403 403 200 200"),
        ({"deadline": 1}, "/problems/double", "200 200 200 200"),
        ({"deadline": 1}, "/problems/problems/double", "404 404 404 404"),
        ({"deadline": 1}, "/authors/latecomer", "200 200 200 200"),
        ({"deadline": 1}, "{entry}", "200 200 200 200"),
        ({"deadline": 1}, "{entry}x", "404 404 404 404"),
        ({"deadline": 1}, "{entry}/source", "403 403 200 200"),
        ({"deadline": 1}, "{entry}/source?file=../inputs.py", "403 403 404 404"),
        ({"deadline": 1}, "/jobs?page=x", "302 200 200 200"),
        ({"deadline": 1}, "/jobs/{job}", "302 404 200 200"),
        ({"deadline": 1}, "/jobs/{job}/panel", "401 404 200 200"),
        ({"deadline": 1}, "/jobs/{job}/source", "302 404 200 200"),
        ({"deadline": 1}, f"/jobs/{10**30}", "302 404 404 404"),
        ({"deadline": 1}, "/account", "302 200 200 200"),
        ({"deadline": 1}, "/account/tokens", "405 405 405 405"),
        ({"freeze": -1, "deadline": 1}, "/authors/latecomer", "404 404 404 200"),
        ({"freeze": -1, "deadline": -0.1, "unfreeze": 1}, "{entry}/source", "403 403 200 200"),
        ({"freeze": -1, "deadline": -0.1}, "/authors/latecomer", "200 200 200 200"),
        ({"freeze": -1, "deadline": -0.1}, "{entry}/source", "200 200 200 200"),
        ({"freeze": -1, "deadline": -0.1}, "/jobs/{job}", "302 404 200 200"),
    ],
)
def test_statuses(server, times, path, statuses):
    set_rules(server.root, PROBLEMS, **times)
    path = path.format(entry=server.entry, job=server.job)
    assert " ".join(str(get(server, viewer, path).status) for viewer in VIEWERS) == statuses


@pytest.mark.parametrize(
    ("times", "words", "seen_by"),
    [
        ({"deadline": 1}, ["OWN_WORDS"], {"owner", "organiser"}),
        ({"deadline": -0.1}, ["OWN_WORDS"], set(VIEWERS)),
        ({"deadline": 1}, ["31337"], {"organiser"}),
        ({"deadline": 1}, ["987654321", "hidden_shapes", "--seed"], set()),
        ({"freeze": -1, "deadline": 1}, ["latecomer", "7.77 "], {"organiser"}),
        ({"start": 1}, ["N=4096", "20.00 "], {"organiser"}),
    ],
)
def test_who_can_find_what(server, times, words, seen_by):
    set_rules(server.root, PROBLEMS, **times)
    job = f"/jobs/{server.job}"
    starts = () if "start" in times else (job, f"{job}/panel")
    everything = {
        viewer: "".join(crawl(server, viewer, server.entry, *starts).values()) for viewer in VIEWERS
    }
    for word in words:
        assert {viewer for viewer, text in everything.items() if word in text} == seen_by, word


def test_a_frozen_board_says_so_and_a_later_submission_gets_no_rank(server):
    set_rules(server.root, PROBLEMS, freeze=-1, deadline=1)
    job = server.judged(server.tokens["rival"], DOUBLE_ENTRY)["id"]
    shown = Html(json.loads(get(server, "rival", f"/jobs/{job}/panel").text)["html"]).words
    assert "Accepted" in shown and "frozen" in shown and "Rank" not in shown and "See the entry" not in shown
    assert "The boards are frozen" in get(server, "nobody", "/").text


def test_a_submission_tells_how_it_stands_now(server):
    def note(job):
        panel = Html(json.loads(get(server, "rival", f"/jobs/{job}/panel").text)["html"])
        return panel.between('<p class="notice', "</p>").words

    set_rules(server.root, PROBLEMS)
    status = server.judged(server.tokens["rival"], source := f"# First.\n{DOUBLE_ENTRY}", name="same")
    first, cpu = status["id"], Environment(status["result"]["environment"]["device"], "cpu")
    assert "See the entry" in note(first)
    assert (
        status["notes"][0].startswith("Stored")
        and "Stored" not in get(server, "rival", f"/jobs/{first}").text
    )
    server.contest.add(
        "rival", None, "same", source=source, environment=cpu, timing_method=TIMING_METHODS["cpu"]
    )
    server._until(lambda: "Not ranked: wrong answer" in note(first))
    server.contest.store.source_path("double", "rival", "same").unlink()
    server._until(lambda: "its source is gone" in note(first))
    assert "Nothing was stored" in note(server.judged(server.tokens["rival"], "(", name="same")["id"])


def test_the_install_command_gives_a_client_that_runs(server, tmp_path):
    set_rules(server.root, PROBLEMS)
    address = re.search(r"pip install (\S+)", get(server, "nobody", "/problems/double").text)[1]
    pip = [sys.executable, "-m", "pip", "--isolated", "install", "--no-deps", "--no-index", "--no-compile"]
    subprocess.run([*pip, "--target", tmp_path, address], check=True)
    listing = [sys.executable, "-m", "harness", "list", "--server", server.url]
    assert "double" in subprocess.check_output(listing, cwd=tmp_path, text=True)
    assert (tmp_path / "bin" / "kh").exists() and not (tmp_path / "harness" / "bundled_problems").exists()


class Visitor:
    """Keeps cookies, and fills in forms."""

    def __init__(self, server):
        cookies = urllib.request.HTTPCookieProcessor(http.cookiejar.CookieJar())
        self._url, self._opener = (
            server.url,
            urllib.request.build_opener(urllib.request.ProxyHandler({}), cookies),
        )

    def open(self, path, body=None):
        try:
            answer = self._opener.open(self._url + path, body)
        except urllib.error.HTTPError as error:
            answer = error
        with answer:
            self.status, self.path = answer.status, answer.url.removeprefix(self._url)
            return Html(answer.read().decode())

    def post(self, path, **fields):
        token = re.search(r'csrfmiddlewaretoken" value="(\w+)', self.open("/sign-in").markup)[1]
        return self.open(path, urllib.parse.urlencode(fields | {"csrfmiddlewaretoken": token}).encode())

    def sign_up(self, name, **fields):
        return self.post(
            "/sign-up", username=name, password1="a kernel a day", password2="a kernel a day", **fields
        )


def test_teams_tokens_and_passwords(server):
    set_rules(server.root, PROBLEMS)
    ada, bo = Visitor(server), Visitor(server)
    ada.sign_up("ada", team="Analysts", next="//elsewhere.example/")
    assert ada.path == "/"
    bo.post("/sign-in", username="bo", password=server.token("bo"))

    def join_code():
        return ada.open("/account").between('id="join-code">', "<").text

    old = join_code()
    ada.post("/account/join-code")
    assert "No team has this join code" in bo.post("/account/team", join_code=old).words
    assert "You have joined Analysts" in bo.post("/account/team", join_code=join_code()).words

    made = ada.post("/account/tokens", label="<img src=x>")
    secret = made.between('id="secret">', "<").text
    assert "img" not in made.tags and secret not in ada.open("/account").markup
    revoke = re.search(r"/account/tokens/\d+/revoke", made.markup)[0]
    bo.post(revoke)
    ada.open(revoke, b"")
    assert (bo.status, ada.status) == (404, 403)
    assert server.call("GET", "/api/v1/me", secret).json["team"] == "Analysts"
    ada.post(revoke)
    assert server.call("GET", "/api/v1/me", secret).status == 401

    changed = bo.post(
        "/account/password", new_password1="a new pass phrase", new_password2="a new pass phrase"
    )
    assert "password is changed" in changed.words and "<li>" not in changed.text
    bo.post("/sign-out")
    bo.open("/account")
    assert bo.path == "/sign-in?next=/account"
    bo.post(bo.path, username="bo", password="a new pass phrase")
    assert bo.path == "/account"


def test_an_invitations_link_fills_in_its_code(server):
    set_rules(server.root, f'{PROBLEMS}\n[service]\nsign_up = "invitation"')
    visitor = Visitor(server)
    assert 'name="invitation" value="&lt;b&gt;"' in visitor.open("/sign-up?invitation=%3Cb%3E").markup
    assert "invitation is unknown" in visitor.sign_up("cy", invitation="guess").words
