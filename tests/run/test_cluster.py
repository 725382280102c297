"""A real scheduler and real workers, in a network namespace that has only loopback."""

import importlib.util
import json
import os
import subprocess
import sys

import psutil
import pytest
from batch_support import WRONG_ENTRY, living, slow_entry, verdicts_in, wait_until, write_jobs
from support import DOUBLE_ENTRY, REPO, write_problem

from harness.core.errors import UnsupportedError, UsageError
from harness.run.opening import open_backend

ADDRESS = "tcp://127.0.0.1:8786"
ON_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
BATCH = ["batch", "jobs.jsonl", "--out", "out.jsonl", "--mode", "test", "--no-static-checks"]
# Like a laptop, it cannot import torch. It prints every host that it connects to.
CLIENT = """
import sys
sys.modules["torch"] = None
sys.addaudithook(lambda event, it: event == "socket.connect" and print("connect", it[1][0], file=sys.stderr))
from harness.run.cluster import backend as cluster
cluster.FIRST_WORKER_WAIT_S = 0
{setup}
import harness.__main__
"""


class Network:
    def __init__(self, folder):
        self._folder, self._processes = folder, []
        script = "ip link set lo up && echo up && exec cat"
        self._holder = subprocess.Popen(
            ["unshare", "-Urn", "sh", "-c", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"},
        )
        self.usable = self._holder.stdout.readline() == b"up\n"
        self.enter = ["nsenter", "-t", str(self._holder.pid), "-U", "-n", "--preserve-credentials"]

    def start(self, *arguments, cwd, **options):
        path = os.pathsep.join(filter(None, [str(REPO), os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"PYTHONPATH": path, "DASK_TEMPORARY_DIRECTORY": str(self._folder)}
        command = [*self.enter, sys.executable, "-P", *arguments]
        self._processes.append(subprocess.Popen(command, cwd=cwd, env=environment, text=True, **options))
        return self._processes[-1]

    def dask(self, *arguments, ready):
        log = self._folder / f"{len(self._processes)}.log"
        with log.open("w") as file:
            process = self.start("-m", "dask", *arguments, *ON_LOOPBACK, cwd=self._folder, stderr=file)
        wait_until(lambda: ready in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        return process

    def worker(self):
        options = ["--resources", "GPU=1", "--nthreads", "2", "--no-nanny"]
        return self.dask("worker", ADDRESS, *options, ready="Registered to")

    def batch(self, folder, *options, setup=""):
        return self.client(folder, BATCH, *options, setup=setup)

    def client(self, folder, command, *options, setup=""):
        arguments = ["-c", CLIENT.format(setup=setup), *command, "--scheduler", ADDRESS, *options]
        return self.start(*arguments, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    def close(self):
        for process in (*self._processes, self._holder):
            process.kill()
            process.communicate()


needs_dask = pytest.mark.skipif(not importlib.util.find_spec("distributed"), reason="needs distributed")


@pytest.fixture
def network(tmp_path_factory):
    try:
        made = Network(tmp_path_factory.mktemp("cluster"))
    except FileNotFoundError:
        pytest.skip("needs unshare")
    try:
        if not made.usable or subprocess.run(["env", *made.enter, "true"]).returncode:
            pytest.skip("needs an unprivileged network namespace, ip and nsenter")
        yield made
    finally:
        made.close()


def finish(client):
    """Its exit status, its stdout, and its lines of stderr."""
    stdout, stderr = client.communicate(timeout=300)
    lines = stderr.splitlines()
    assert {line for line in lines if line.startswith("connect ")} <= {"connect 127.0.0.1"}, stderr
    assert "connect 127.0.0.1" in lines or "ssl_context" in stderr
    assert "Traceback" not in stderr and "Warning" not in stderr, stderr
    return client.returncode, stdout, [line for line in lines if not line.startswith("connect ")]


def refusal(client):
    status, _, (message,) = finish(client)
    assert status == 3
    return message


@needs_dask
def test_a_cluster_from_its_start_to_its_loss(network, tmp_path):
    entries = {f"slow{number}": slow_entry(1) for number in range(4)} | {"wrong": WRONG_ENTRY}
    write_jobs(tmp_path, entries)
    out, on_cpu = tmp_path / "out.jsonl", ["--device", "cpu"]
    # Most of a client's time goes on starting, so those that do not depend on each other start together.
    unreachable = network.batch(tmp_path, setup="cluster.CONNECT_TIMEOUT_S = 1")
    assert "TLS" in refusal(network.batch(tmp_path, "--scheduler", "tls://127.0.0.1"))
    assert f"Cannot reach a Dask scheduler at {ADDRESS}" in refusal(unreachable)

    scheduler = network.dask("scheduler", "--port", "8786", ready="Registering Worker plugin")
    assert "--resources GPU=1" in refusal(network.batch(tmp_path))

    doomed, survivor = network.worker(), network.worker()
    newer = network.batch(tmp_path, setup="cluster.node.SCHEMA = 99")
    assert "On the worker" in refusal(network.batch(tmp_path, "--device", "cuda:99"))
    assert "schema 99" in (message := refusal(newer)) and "Install the same versions" in message

    client = network.batch(tmp_path, *on_cpu, "--json")
    # The fork server, the judge, the entry and their two supervisors: it is in the middle of a job.
    family = wait_until(
        lambda: len(found := psutil.Process(doomed.pid).children(recursive=True)) > 4 and found
    )
    doomed.kill()
    status, stdout, _ = finish(client)
    expected = [(name, "wrong_answer" if name == "wrong" else "accepted") for name in entries]
    assert (verdicts_in(out), status, json.loads(stdout)["jobs"]) == (expected, 1, 5)
    wait_until(lambda: not living(family), timeout_s=20)

    (tmp_path / "mine.py").write_text(DOUBLE_ENTRY)
    problem = write_problem(tmp_path / "on the laptop" / "twice")
    commands = (
        (["eval", problem, "mine.py", *on_cpu], "score_us"),
        (["submit", problem, "mine.py", "--author", "maintainers", *on_cpu], "score_us"),
        (["eval", problem, "mine.py", "mine.py", *on_cpu], "comparison"),
        (["verify", problem, *on_cpu], "proofs"),
        (["compile", problem, "mine.py"], "cases"),
    )
    for client, key in [(network.client(tmp_path, command, "--json"), key) for command, key in commands]:
        status, stdout, _ = finish(client)
        assert status == 0 and json.loads(stdout.splitlines()[-1])[key]
    assert len(list(tmp_path.glob("leaderboard/twice/*/*.json"))) == 1

    # The one worker that is left has one slot, and a thread to spare for a check.
    write_jobs(tmp_path, {"hang": slow_entry(600), "quick": DOUBLE_ENTRY})
    client = network.batch(tmp_path, *on_cpu, "--jobs", "2", setup="cluster.CONNECT_TIMEOUT_S = 5")
    wait_until(lambda: ("quick", "accepted") in verdicts_in(out) or client.poll() is not None)
    scheduler.kill()
    status, _, lines = finish(client)
    assert status == 3 and f"The connection to the scheduler at {ADDRESS} was lost" in lines[-1]
    assert verdicts_in(out) == [("quick", "accepted"), *expected]
    survivor.kill()


@needs_dask
@pytest.mark.parametrize(
    "address", ["", ":8786", "tcp://", "inproc://a", "http://a:1", "a:0", "a:65536", "a b"]
)
def test_only_a_host_and_a_port_reach_dask(address):
    from harness.run.cluster.backend import full_address

    with pytest.raises(UsageError, match="not a scheduler's address"):
        full_address(address)
    assert (full_address("box"), full_address("tls://[::1]:9")) == ("tcp://box:8786", "tls://[::1]:9")


@needs_dask
def test_a_worker_of_another_release_judges_nothing():
    from harness.run.cluster import node

    assert node.run("kernel-harness 0.0", "cpu", "Survey", "{}") == (node.release(), None)


def test_without_dask_the_package_is_named(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, "harness.run.cluster.backend", raising=False)
    with pytest.raises(UnsupportedError, match="pip install distributed"):
        open_backend("cpu", tmp_path, ADDRESS)
