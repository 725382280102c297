"""Where a token goes, and what the client makes of a server that answers badly. The servers are mocks."""

import contextlib
import dataclasses
import io
import json
import os
import stat
from types import SimpleNamespace

import pytest
from flaky_proxy import QuietHandler, serving
from support import DOUBLE_ENTRY, write_problem

from harness.contest.browse import BoardReport, BrokenProblem, ProblemList, ProblemRow
from harness.core import limits
from harness.core.codec import encode
from harness.core.compilation import Code, CompileReport, Kernel
from harness.core.errors import UsageError
from harness.core.result import Result
from harness.core.tables import Column, Table
from harness.core.tasks import Progress
from harness.core.verdict import Finding, Verdict
from harness.core.wire import PREFIX, Identity, JobStatus, ProblemView, Refusal
from harness.formats.catalog import describe

pytest.importorskip("httpx2")
from harness.run.server.tokens import can_be_overheard, server_address

ANN = Identity("ann", "owls", False, "The Cup", "1")
NASTY = "[red]x[/red]\x1b]0;title\x07\x1b[2J\x9b\r\u202e"


@pytest.fixture
def mock():
    """`mock({route: answer})`. An answer is a value, or (status, value, headers), or a list of them."""
    with contextlib.ExitStack() as stack:

        def start(routes):
            heard = []

            class Handler(QuietHandler):
                def answer(self, body):
                    route = self.path.partition("?")[0].removeprefix(PREFIX)
                    heard.append(SimpleNamespace(route=route, token=self.headers["Authorization"], body=body))
                    answer = routes.get(route, (404, Refusal("No such thing."), {}))
                    answer = answer.pop(0) if isinstance(answer, list) else answer
                    status, value, headers = answer if isinstance(answer, tuple) else (200, answer, {})
                    self.send(status, value if isinstance(value, bytes) else as_json(value), headers)

            return SimpleNamespace(url=stack.enter_context(serving(Handler)), heard=heard)

        yield start


@pytest.fixture
def problem(tmp_path, tmp_path_factory):
    (tmp_path / "add.py").write_text(DOUBLE_ENTRY)
    return describe(write_problem(tmp_path_factory.mktemp("problems") / "double"))


@pytest.fixture
def log_in(kh_here, monkeypatch):
    def run(url, token):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(token.encode() + b"\r\n")))
        return kh_here("login", url)

    return run


def as_json(value):
    return json.dumps(encode(value)).encode()


def job(state="done", **fields):
    return JobStatus(id=7, kind="evaluate", state=state, problem="double", arrived_at="now", **fields)


@pytest.mark.parametrize(
    ("typed", "address"),
    [
        ("HTTPS://Contest.Example:443/", "https://contest.example"),
        (" http://[::1]:8000/cup/ ", "http://[::1]:8000/cup"),
    ],
)
def test_an_address_has_one_spelling(typed, address):
    assert server_address(typed) == address


@pytest.mark.parametrize(
    "typed",
    [
        "contest.example",
        "localhost:8000",
        "file:///x",
        "http://",
        "http://a:99999",
        "http://a:b",
        "http://a/?secret",
        "https://ann:secret@a",
    ],
)
def test_what_is_not_an_address(typed):
    with pytest.raises(UsageError, match="address") as refusal:
        server_address(typed)
    assert "secret" not in str(refusal.value)


def test_only_plain_http_to_another_machine_can_be_overheard():
    addresses = ["http://contest.example", "https://contest.example", "http://localhost:1", "http://[::1]"]
    assert list(map(can_be_overheard, addresses)) == [True, False, False, False]


def test_a_token_is_kept_privately_and_goes_to_its_own_server_alone(kh_here, log_in, mock, tmp_path):
    ours, other = (mock({"/me": ANN, "/problems": ProblemList(())}) for _ in range(2))
    umask = os.umask(0)
    try:
        finished = log_in(ours.url + "/", "s3cret")
    finally:
        os.umask(umask)
    assert "as ann, of owls" in finished.stdout and "s3cret" not in finished.stdout + finished.stderr
    (kept,) = (tmp_path / "settings").rglob("*.json")
    assert stat.S_IMODE(kept.stat().st_mode) == 0o600
    for url in (ours.url, other.url, ours.url + "/another-contest"):
        kh_here("list", "--server", url)
    assert "causal_conv1d" in kh_here("list").stdout, "having logged in leaves a command local"
    kh_here("login", ours.url, "--forget")
    kh_here("list", "--server", ours.url)
    assert [it.token for it in ours.heard] == ["Bearer s3cret", "Bearer s3cret", None, None]
    assert [it.token for it in other.heard] == [None]


def test_a_refused_token_does_not_replace_a_good_one(kh_here, log_in, mock):
    server = mock({"/me": [ANN, (401, Refusal("Unknown token."), {})]})
    assert [log_in(server.url, it).returncode for it in ("good", "bad", "two words", "é", "")] == [
        0,
        2,
        2,
        2,
        2,
    ]
    kh_here("list", "--server", server.url)
    assert [it.token for it in server.heard] == ["Bearer good", "Bearer bad", "Bearer good"]


def test_kh_token_goes_only_to_kh_server(kh_here, mock, monkeypatch):
    ours, other = (mock({"/problems": ProblemList(())}) for _ in range(2))
    monkeypatch.setenv("KH_SERVER", ours.url)
    monkeypatch.setenv("KH_TOKEN", "s3cret")
    monkeypatch.setenv("http_proxy", other.url)
    monkeypatch.setenv("no_proxy", "")
    kh_here("list")
    kh_here("list", "--server", other.url)
    assert "causal_conv1d" in kh_here("list", "--server", "").stdout
    assert [[it.token for it in server.heard] for server in (ours, other)] == [["Bearer s3cret"], [None]]


def test_a_redirect_is_not_followed(kh_here, mock):
    other = mock({})
    finished = kh_here("list", "--server", mock({"/problems": (307, b"", {"Location": other.url})}).url)
    assert finished.returncode == 2 and other.url in finished.stderr and not other.heard


@pytest.mark.parametrize(
    ("answer", "status", "words"),
    [
        (b"<html>Sign in to the wireless network</html>", 3, "not one that `kh serve` gives"),
        (b'{"problems": [{"name": 1}]}', 3, "not one that `kh serve` gives"),
        (b'{"problems": [], "later": 1e999}', 3, "not a number"),
        pytest.param(b"[" * 5000, 3, "not one that `kh serve` gives", id="nested"),
        pytest.param(b" " * ((1 << 20) + 1), 3, "more than 1 MiB", id="huge"),
        ((404, b"<html>", {}), 2, "address of a `kh serve`"),
        ((401, Refusal("Revoked."), {}), 2, "Revoked. Run `kh login http"),
        ((413, b"Too large", {}), 2, "too large"),
        ((429, Refusal("Ten an hour."), {"Retry-After": 3000}), 3, "Ten an hour."),
        ((500, b"", {"Retry-After": "soon"}), 3, "500 Internal Server Error"),
    ],
)
def test_a_bad_answer_is_one_error(kh_here, mock, impatient, monkeypatch, answer, status, words):
    monkeypatch.setattr(limits, "MESSAGE_BYTES", 1 << 20)
    finished = kh_here("list", "--server", mock({"/problems": answer}).url, "--json")
    assert finished.returncode == status and finished.stderr.count("\n") == 1
    assert words in json.loads(finished.stdout)["error"]


@pytest.mark.parametrize(
    ("name", "value"), [("SSL_CERT_FILE", "missing.pem"), ("https_proxy", "odd://127.0.0.1:1")]
)
def test_a_bad_setting_for_https_is_named(kh_here, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    monkeypatch.setenv("no_proxy", "")
    finished = kh_here("list", "--server", "https://127.0.0.1:1")
    assert finished.returncode == 2 and name.upper() in finished.stderr


def test_a_short_limit_is_waited_out(kh_here, mock):
    server = mock({"/problems": [(429, Refusal("Slow down."), {"Retry-After": 1}), ProblemList(())]})
    finished = kh_here("list", "--server", server.url)
    assert (finished.returncode, finished.stderr) == (0, "warning: Slow down. Trying again.\n")


def test_a_servers_text_stays_text(kh_here, log_in, mock, problem):
    result = Result(
        **dict.fromkeys(["problem", "submission", "message", "detail", "log", "replay"], NASTY),
        verdict=Verdict.WRONG_ANSWER,
        findings=(Finding(NASTY, "warning", NASTY, remedy=NASTY),),
    )
    done = job(result=result, notes=(NASTY,), notices=(Progress(NASTY, kind="note"),))
    table = Table(NASTY, [Column(NASTY)], [[NASTY]], [NASTY])
    server = mock(
        {
            "/me": Identity(NASTY, NASTY, False, NASTY, NASTY),
            "/problems": ProblemList(
                (ProblemRow(*[NASTY] * 4, 1, 1, 1, NASTY),), (BrokenProblem(NASTY, NASTY),)
            ),
            "/problems/double": ProblemView(
                dataclasses.replace(problem, statement=NASTY + "&#x202e;&#27;"), NASTY
            ),
            "/problems/refused": (403, Refusal(NASTY), {}),
            "/leaderboard": BoardReport(NASTY, (NASTY,), (table,), (NASTY,)),
            "/jobs": job("running", progress=Progress(NASTY)),
            "/jobs/7": done,
        }
    )
    lines = ["list", "show double", "show refused", "leaderboard", "leaderboard --markdown"]
    lines += ["eval double add.py", "eval double add.py --feedback", "submit double add.py"]
    for finished in [
        log_in(server.url, "t"),
        *(kh_here(*it.split(), "--server", server.url) for it in lines),
    ]:
        shown = finished.stdout + finished.stderr
        assert "[red]x[/red]" in shown and not set(shown) & set("\x1b\x07\x9b\r\u202e"), finished


@pytest.mark.parametrize("name", ["../../outside", "/tmp/outside", "C:\\outside", "..", ".bashrc"])
def test_a_server_cannot_name_a_file_or_a_command(kh_here, mock, problem, tmp_path, name):
    result = Result(
        problem=name,
        submission=name,
        verdict=Verdict.ACCEPTED,
        message="",
        replay="rm x",
        debug="rm x",
        seed=5,
    )
    view = ProblemView(dataclasses.replace(problem, name=name, origin=name, statement="x\rimport outside"))
    url = mock({"/problems/double": view, "/jobs": job(result=result)}).url
    assert kh_here("new", "double", "--lang", "torch", "--server", url).returncode == 0
    shown = kh_here("eval", "double", "add.py", "--mode", "profile", "--server", url).stdout
    assert f"Replay: kh eval double add.py --seed 5 --server {url}\n" in shown and "rm x" not in shown
    (starter,) = tmp_path.glob("*_torch.py")
    assert {it.name for it in tmp_path.iterdir()} == {"add.py", "add.trace.json", starter.name}
    assert "\nimport outside" not in starter.read_text()


def test_a_kernels_name_cannot_choose_where_its_code_goes(kh_here, mock, problem, tmp_path):
    kernel = Kernel("../../.outside/" + "x" * 999, 1, 0, 0, code=Code(NASTY, ""))
    report = CompileReport(problem="double", submission="", arch="sm_90", message="", kernels=(kernel,))
    url = mock({"/problems/double": ProblemView(problem), "/jobs": job(report=report)}).url
    assert kh_here("compile", "double", "add.py", "--emit", "code", "--server", url).returncode == 0
    (written,) = (tmp_path / "code").iterdir()
    assert written.name == f"01-outside_{'x' * 71}.ptx" and "\x1b" not in written.read_text()


def test_an_entrants_own_problem_is_not_sent(kh_here, mock, problem, tmp_path, monkeypatch):
    monkeypatch.setenv("KH_TOKEN", "t")
    write_problem(tmp_path / "same" / "double")
    write_problem(tmp_path / "edited" / "double", reference="def reference(x):\n    return x + x\n")
    result = Result(problem="double", submission="", verdict=Verdict.ACCEPTED, message="")
    server = mock({"/me": ANN, "/problems/double": ProblemView(problem), "/jobs": job(result=result)})
    assert kh_here("eval", "same/double", "add.py", "--server", server.url).returncode == 0
    refused = kh_here("eval", "edited/double", "add.py", "--server", server.url)
    assert refused.returncode == 2 and "only an organiser" in refused.stderr
    assert [json.loads(it.body)["problem"] for it in server.heard if it.body] == ["double"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("eval double add.py --autotune", "--autotune works on this machine only"),
        ("eval double add.py --scheduler tcp://127.0.0.1:1", "--scheduler works on this machine only"),
        ("submit double add.py --no-record", "--no-record works on this machine only"),
        ("submit double add.py --author crows", "submits as 'owls', not as 'crows'"),
        ("leaderboard --html site", "--html works on this machine only"),
        ("list .", "DIR works on this machine only"),
    ],
)
def test_what_a_server_cannot_do_is_refused(kh_here, mock, problem, line, words):
    server = mock({"/me": ANN, "/problems/double": ProblemView(problem)})
    finished = kh_here(*line.split(), "--server", server.url)
    assert finished.returncode == 2 and words in finished.stderr
    assert not any(it.body for it in server.heard)


def test_without_a_server_the_author_is_still_required(kh_here, problem):
    finished = kh_here("submit", "causal_conv1d", "add.py")
    assert finished.returncode == 2 and "Missing option '--author'" in finished.stderr
