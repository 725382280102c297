"""The tools through the SDK's own client, and the examples. The agent's example covers stdio."""

import asyncio
import json
import signal
import subprocess
import sys

import pytest
import warm_servers
from agent_support import PROBLEM, RIGHT, fenced
from batch_support import slow_entry, wait_until
from service_support import contest_root, running_service
from support import DOUBLE_ENTRY, DOUBLE_INPUTS, KH, REPO

from harness.core.options import AS_WRITTEN, Options
from harness.run.opening import open_backend

Client = pytest.importorskip("mcp").Client
from harness.mcp.server import server_for  # noqa: E402
from harness.mcp.tools import Tools  # noqa: E402

HIDING = DOUBLE_INPUTS + "\ndef hidden_shapes(rng):\n    return [{'N': 31337}]\n"


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    root = contest_root(tmp_path_factory.mktemp("mcp"), inputs=HIDING)
    for folder in (root / "level1", root / "submissions"):
        folder.mkdir()
        (folder / "7_Tiny.py").write_text(PROBLEM)
    with open_backend("cpu", root) as backend:
        yield Tools(warm_servers.lend_to(backend), root, (root / "level1",), Options(), AS_WRITTEN, None)


def call(tools, tool, steps=None, **arguments):
    async def note(*step):
        steps.append(step)

    async def talk():
        async with Client(server_for(tools)) as client:
            return await client.call_tool(tool, arguments, progress_callback=None if steps is None else note)

    answer = asyncio.run(talk())
    return ("error: " if answer.is_error else "") + answer.content[0].text


def test_the_whole_loop(tools):
    listed = call(tools, "problems")
    assert "double: " in listed and (tiny := str(tools.root / "level1" / "7_Tiny.py")) in listed
    assert "class ModelNew" in call(tools, "prompt", problem=tiny, language="helion")
    assert "no GPU" in call(tools, "gpu")
    assert "[syntax] line 1" in call(tools, "lint", problem="double", source="def custom_kernel(:\n")
    assert call(tools, "check", problem=tiny, source=fenced(RIGHT)).startswith("accepted")
    assert call(tools, "compile", problem="double", source="").startswith("compile_error")
    assert call(tools, "profile", problem="double", source=DOUBLE_ENTRY).startswith("unsupported")
    assert "--counters need" in call(tools, "profile", problem="double", source=DOUBLE_ENTRY, counters=True)
    steps = []
    assert "speed-up" in call(tools, "benchmark", steps, problem="double", source=DOUBLE_ENTRY)
    assert [step[0] for step in steps] == list(range(1, len(steps) + 1))
    assert any("checking N=7" in step[2] for step in steps)


def test_submitting_tells_nothing_of_hidden_cases_or_the_machine(tools):
    steps = []
    text = call(tools, "submit", steps, problem="double", source=DOUBLE_ENTRY, name="add")
    assert "Rank 1" in text and (tools.root / "submissions/double/agent/add.py").read_text() == DOUBLE_ENTRY
    assert steps and "31337" not in f"{text}{steps}" and str(tools.root) not in text


@pytest.mark.parametrize(
    ("tool", "arguments", "said"),
    [
        ("check", {"problem": "doubel", "source": ""}, "Did you mean 'double'"),
        ("check", {"problem": "{root}/submissions/7_Tiny.py", "source": RIGHT}, "not among"),
        ("prompt", {"problem": "{root}/level1/../submissions/7_Tiny.py"}, "not among"),
        ("check", {"problem": "double", "source": 3}, "source"),
        ("check", {"problem": "double", "source": {"../a.py": ""}}, "a.py"),
        ("compile", {"problem": "double", "source": "", "arch": "sm_1"}, "sm_90"),
    ],
)
def test_a_mistake_is_an_error_that_the_model_can_read(tools, tool, arguments, said):
    text = call(tools, tool, **arguments | {"problem": arguments["problem"].format(root=tools.root)})
    assert text.startswith("error: ") and said in text


def test_cancelling_stops_an_entry_that_hangs(tools):
    (device,) = tools.backend.devices

    async def talk():
        loading = asyncio.Event()

        async def note(done, total, message):
            if message == "loading":
                loading.set()

        async with Client(server_for(tools)) as client:
            arguments = {"problem": "double", "source": slow_entry(9999)}
            hung = asyncio.create_task(client.call_tool("benchmark", arguments, progress_callback=note))
            await loading.wait()
            assert device.judges._busy
            hung.cancel()
            await asyncio.to_thread(wait_until, lambda: not device.judges._busy, 60)
            return await client.call_tool("check", {"problem": "double", "source": DOUBLE_ENTRY})

    assert asyncio.run(talk()).structured_content["verdict"] == "accepted"


def test_against_a_server(tmp_path):
    with (
        running_service(contest_root(tmp_path)) as server,
        open_backend("auto", tmp_path, server=server.url, token=server.token("ann")) as backend,
    ):
        remote = Tools(backend, tmp_path, (), Options(), AS_WRITTEN, None)
        assert "double: " in call(remote, "problems") and "N=4096" in call(remote, "prompt", problem="double")
        assert call(remote, "submit", problem="double", source=fenced(DOUBLE_ENTRY)).startswith("accepted")
        assert (server.root / "submissions/double/ann/agent.py").exists()


def test_it_ends_on_a_signal_while_its_input_is_open(tmp_path):
    with subprocess.Popen(
        [*KH, "mcp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=tmp_path
    ) as server:
        server.stdin.write(b'not JSON\n{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
        server.stdin.flush()
        assert json.loads(server.stdout.readline())["jsonrpc"] == "2.0"
        server.terminate()
        assert server.wait(60) == -signal.SIGTERM


def example(name, cwd):
    command = [sys.executable, REPO / "examples" / name, "causal_conv1d", REPO / "examples/completions.jsonl"]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=True).stdout.splitlines()


VERDICTS = ["compile_error", "rule_violation", "compile_error", "wrong_answer", "accepted"]


def test_the_agents_example(tmp_path):
    turns = [line.split(": ")[1] for line in example("agent_loop.py", tmp_path) if line.startswith("Turn ")]
    assert turns == VERDICTS


def test_the_rewards_example(tmp_path):
    lines = example("reward_loop.py", tmp_path)
    assert [line.split()[0] for line in lines] == VERDICTS
    assert ["advantage +" in line for line in lines] == [False] * 4 + [True]
