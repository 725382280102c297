"""The client against a real `kh serve`: the same output as locally, from a laptop, over a bad network."""

import collections
import json
import re
import shlex
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from batch_support import verdicts_in
from flaky_proxy import FAULTS, flaky_proxy
from laptop import Laptop
from service_support import running_service
from support import DOUBLE_ENTRY, DOUBLE_SETTINGS, write_problem

from harness.core.entry import Entry
from harness.core.options import Options
from harness.core.tasks import Evaluate
from harness.run.cancellation import Cancellation, Cancelled
from harness.run.opening import open_backend

ENTRIES = {
    "add.py": DOUBLE_ENTRY,
    "wrong.py": "def custom_kernel(data):\n    return data[0] * 3\n",
    "empty.py": "",
    "beside.py": "from add import custom_kernel\n",
    "hangs.py": "def custom_kernel(data):\n    while True:\n        pass\n",
    "parts/submission.py": "from twice import custom_kernel\n",
    "parts/twice.py": DOUBLE_ENTRY,
}


def write_entries(folder):
    for name, source in ENTRIES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(source)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("contest")
    write_problem(root / "problems" / "double")
    with running_service(root) as running:
        yield running


@pytest.fixture(scope="module")
def laptop(tmp_path_factory):
    made = Laptop(tmp_path_factory.mktemp("laptop"), "mcp")
    write_entries(made.home)
    return made


@pytest.fixture
def team(server, kh_here, tmp_path, monkeypatch):
    """A new team, whose token `kh_here` sends."""
    write_entries(tmp_path)
    made = Team(server, tmp_path.name)
    monkeypatch.setenv("KH_TOKEN", made.token)
    return made


class Team:
    def __init__(self, server, name):
        self.server, self.name, self.token = server, name, server.token(name)

    def jobs(self):
        return [it["state"] for it in self.server.call("GET", "/api/v1/jobs", self.token).json["jobs"]]

    def records(self):
        paths = (self.server.root / "leaderboard").rglob("*.json")
        return [it["name"] for path in paths if (it := json.loads(path.read_text()))["author"] == self.name]


@pytest.fixture
def both(server, team, kh_here, backends, monkeypatch):
    """Runs a command in the server's own workspace, and then through the server."""
    monkeypatch.setattr("harness.run.opening.open_backend", lambda *_: backends("cpu"))
    monkeypatch.setattr(backends("cpu"), "close", lambda: None)
    places = (["--root", server.root], ["--server", server.url])
    return lambda line: [kh_here(*line.split(), *place) for place in places]


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("show double", 0),
        ("show double --json --tolerance 0.5", 0),
        ("show double --prompt --lang cuda --require-kernel", 0),
        ("show nothing", 2),
        ("show double --precision fp16", 2),
        ("lint double empty.py", 1),
        ("compile double empty.py", 1),
        ("eval double add.py --mode test", 0),
        ("eval double parts --mode test", 0),
        ("eval double wrong.py empty.py --mode test --seed 3", 1),
        ("eval double wrong.py --mode test --seed 3 --feedback", 1),
        ("eval double beside.py --mode test", 1),
        ("eval double missing.py", 2),
    ],
)
def test_the_output_is_the_same(both, line, status):
    here, there = both(line)
    assert (here.returncode, there.returncode) == (status, status), there.stderr
    # A replay needs the seed, which a server keeps to itself.
    assert re.sub(r"  (Replay|Debug): .*\n", "", here.stdout) == there.stdout


def test_code_is_emitted_through_a_server(kh_here, server, team, tmp_path):
    (tmp_path / "fill.py").write_text(
        "import triton, triton.language as tl\n@triton.jit\ndef fill(x):\n    tl.store(x, 1.0)\n"
        "def custom_kernel(data):\n    fill[(1,)](data[0])\n"
    )
    done = kh_here("compile", "double", "fill.py", "--emit", "code", "--server", server.url)
    assert done.returncode == 0 and "01-fill" in done.stdout, done
    assert sorted(it.name for it in (tmp_path / "code").iterdir()) == ["01-fill.ptx", "01-fill.sass"]
    assert "STG" in (tmp_path / "code/01-fill.sass").read_text()


def test_a_submission_reaches_the_same_boards(both, kh_here, server, team):
    submitted = kh_here("submit", "double", "add.py", "--server", server.url)
    assert submitted.returncode == 0 and "\nRank " in submitted.stdout, submitted
    # A server offers only its own problems, while a workspace also lists the bundled ones.
    here, there = (json.loads(it.stdout)["problems"] for it in both("list --json"))
    counts = [[(it["name"], it["tests"], it["entries"]) for it in rows] for rows in (here, there)]
    assert counts[1] == [it for it in counts[0] if it[0] == "double"]
    for line in ("leaderboard", "leaderboard double --all --shapes --markdown", "leaderboard --json"):
        here, there = both(line)
        assert here.stdout.replace(f"{server.root}/", "") == there.stdout
        assert team.name in there.stdout


def test_two_entries_are_compared(kh_here, server, team):
    finished = kh_here("eval", "double", "add.py", "parts", "--json", "--server", server.url)
    comparison = json.loads(finished.stdout.splitlines()[1])["comparison"]
    assert (comparison["first"], comparison["second"]) == ("add.py", "parts")


def test_a_batch_is_judged_by_the_server_and_resumes(kh_here, server, team, tmp_path, monkeypatch):
    jobs = [
        {"id": "a", "problem": "double", "submission": "parts", "model": "m"},
        {"id": "b", "problem": "double", "reply": ENTRIES["wrong.py"]},
        {"id": "c", "problem": "double", "submission": "add.py", "static_checks": False},
        {"id": "d", "problem": "nothing", "submission": "add.py"},
    ]
    (tmp_path / "jobs.jsonl").write_text("\n".join(map(json.dumps, jobs)))
    line = ("batch", "jobs.jsonl", "--out", "out.jsonl", "--mode", "test", "--json", "--server", server.url)
    first, again = kh_here(*line), kh_here(*line, "--device", "cpu")
    assert [it.stderr.count("--device is ignored") for it in (first, again)] == [0, 1]
    verdicts = ["accepted", "wrong_answer", "harness_error", "harness_error"]
    assert verdicts_in(tmp_path / "out.jsonl") == list(zip("abcd", verdicts, strict=True))
    assert "static" in first.stderr and json.loads(again.stdout)["resumed"] == 2
    assert team.jobs() == ["done", "done"]

    monkeypatch.setenv("KH_TOKEN", server.token("batch boss", organiser=True))
    (tmp_path / "out.jsonl").unlink()
    (tmp_path / "jobs.jsonl").write_text(json.dumps(jobs[1]))
    kh_here(*line)
    failed = json.loads((tmp_path / "out.jsonl").read_text())
    replayed = json.loads(kh_here(*shlex.split(failed["replay"])[1:], "--json").stdout)
    assert replayed["detail"] == failed["detail"] and len(team.jobs()) == 2

    monkeypatch.setenv("KH_TOKEN", "wrong")
    refused = kh_here(*line)
    assert refused.returncode == 2 and "kh login" in refused.stderr


def test_a_batch_ignores_the_server_in_the_environment(kh_here, server, team, tmp_path, monkeypatch):
    monkeypatch.setenv("KH_SERVER", server.url)
    (tmp_path / "jobs.jsonl").write_text('{"id": 1, "problem": "double", "submission": "add.py"}')
    finished = kh_here(
        "batch", "jobs.jsonl", "--out", "out.jsonl", "--device", "cpu", "--allow-partial-sandbox"
    )
    assert "There is no problem 'double'" in finished.stderr and team.jobs() == []


def test_an_organiser_may_bring_a_problem(kh_here, server, team, monkeypatch, tmp_path):
    write_problem(tmp_path / "problems" / "mine", DOUBLE_SETTINGS.replace("N = 7", "N = 9"))
    line = ("eval", "mine", "add.py", "--mode", "test", "--json", "--server", server.url)
    assert kh_here(*line).returncode == 2
    monkeypatch.setenv("KH_TOKEN", server.token("boss", organiser=True))
    result = json.loads(kh_here(*line).stdout)
    assert (result["verdict"], result["cases"][0]["label"]) == ("accepted", "N=9")


def test_each_request_may_fail_in_each_way(kh_here, server, team):
    tries = collections.Counter()

    def fault_for(method, path):
        tries[route := path.partition("?")[0]] += 1
        return FAULTS[tries[route] - 1] if tries[route] <= len(FAULTS) else None

    with flaky_proxy(server.url, fault_for) as url:
        finished = kh_here("submit", "double", "add.py", "--json", "--server", url)
    assert (finished.returncode, json.loads(finished.stdout)["verdict"]) == (0, "accepted")
    assert tries["/api/v1/jobs"] == len(FAULTS) + 1
    assert (team.jobs(), team.records()) == (["done"], ["add"])


@pytest.mark.parametrize("lost", ["/jobs", "/jobs/"], ids=["its receipt", "its verdict"])
def test_a_submission_that_was_cut_off_is_taken_up_again(kh_here, server, team, impatient, lost):
    is_down = True
    with flaky_proxy(
        server.url, lambda _, path: "lose the answer" if is_down and lost in path else None
    ) as url:
        line = ("submit", "double", "add.py", "--server", url)
        cut_off = kh_here(*line)
        assert cut_off.returncode == 3 and "Run the same command again" in cut_off.stdout
        is_down = False
        assert "Recorded " in kh_here(*line).stdout
        assert (team.jobs(), team.records()) == (["done"], ["add"])
        assert kh_here(*line).returncode == 0
        assert team.jobs() == ["done", "done"], (
            "once its verdict is seen, the same command is a new submission"
        )


@pytest.mark.parametrize("how", ["close", "cancel"])
def test_a_job_that_nobody_wants_is_cancelled(server, team, tmp_path, how):
    sent, cancellation = threading.Event(), Cancellation()

    def run():
        with cancellation.applied():
            return backend.run(task, lambda step: sent.set())

    with ThreadPoolExecutor() as threads, open_backend("auto", tmp_path, server=server.url) as backend:
        task = Evaluate(
            backend.find_problem("double", tmp_path), Entry.read("hangs.py"), Options(mode="test")
        )
        running = threads.submit(run)
        assert sent.wait(60)
        if how == "close":
            backend.close()
            assert running.result().verdict == "harness_error"
        else:
            cancellation.cancel()
            assert isinstance(running.exception(), Cancelled)
    assert team.jobs() == ["cancelled"]


def test_a_laptop_goes_from_login_to_the_board(laptop, server):
    team, there = Team(server, "on a laptop"), {"KH_SERVER": server.url}
    assert laptop.kh("login", server.url, input=team.token).returncode == 0
    assert "double" in laptop.kh("list", env=there).stdout
    assert "N=4096" in laptop.kh("show", "double", env=there).stdout
    assert laptop.kh("new", "double", "--lang", "torch", env=there).returncode == 0
    starter = laptop.kh("eval", "double", "double_torch.py", "--mode", "test", env=there)
    assert starter.returncode == 1 and starter.stdout.startswith("wrong_answer")
    assert laptop.kh("submit", "double", "add.py", "--name", "first", env=there).returncode == 0
    assert re.search(r"on a laptop +first", laptop.kh("leaderboard", "double", env=there).stdout)


def test_an_evaluator_on_a_laptop(laptop, server, team):
    code = f"""if True:
        import harness
        with harness.Evaluator(server={server.url!r}, token={team.token!r}) as judge:
            print(*(judge.evaluate("double", it, mode="test").verdict for it in ("parts", "wrong.py")))"""
    assert laptop.run("-c", code).stdout == "accepted wrong_answer\n"


def test_an_agents_tools_on_a_laptop(laptop, server, team):
    agent = {"name": "test", "version": "1"}
    requests = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": agent},
        "tools/call": {"name": "check", "arguments": {"problem": "double", "source": DOUBLE_ENTRY}},
    }
    # The SDK uses fcntl, and asyncio a Unix socket, everywhere but on Windows.
    kh = "import socket, sys; del sys.modules['fcntl']; socket.AF_UNIX = 1; import harness.__main__"
    with laptop.start("-c", kh, "mcp", env={"KH_SERVER": server.url, "KH_TOKEN": team.token}) as process:
        for number, (method, params) in enumerate(requests.items()):
            message = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
            print(json.dumps(message), file=process.stdin, flush=True)
            assert (answer := process.stdout.readline()), process.stderr.read()
    assert json.loads(answer)["result"]["structuredContent"]["verdict"] == "accepted"


def test_an_interrupted_submission_is_cancelled_and_can_be_sent_again(laptop, server, team):
    line = ("-m", "harness", "submit", "double", "hangs.py", "--server", server.url)
    for count in (1, 2):
        with laptop.start(*line, env={"KH_TOKEN": team.token}) as process:
            assert process.stderr.readline().startswith("hangs.py: ")
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        assert team.jobs() == ["cancelled"] * count


def test_a_job_outlives_a_restart_of_the_server(server, team, tmp_path):
    restarts = []

    def restart_once(step):
        if not restarts:
            server.kill()
            restarts.append(threads.submit(server.start))

    with ThreadPoolExecutor() as threads, open_backend("auto", tmp_path, server=server.url) as backend:
        task = Evaluate(backend.find_problem("double", tmp_path), Entry.read("add.py"), Options(mode="test"))
        assert backend.run(task, restart_once).accepted
    assert restarts[0].result() and team.jobs() == ["done"]


def test_a_server_that_has_gone_is_a_result(kh_here, server, team, impatient):
    with flaky_proxy(server.url, lambda *_: None) as url:
        pass
    finished = kh_here("eval", "double", "add.py", "--json", "--server", url)
    result = json.loads(finished.stdout)
    assert (finished.returncode, result["verdict"]) == (3, "harness_error")
    assert result["message"].startswith(f"Cannot reach {url}: ")
