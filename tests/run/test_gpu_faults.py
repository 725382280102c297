"""Cards that are lost, full, shared or wrongly set up. NVML is scripted, except in the test marked gpu."""

import os
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pynvml
import pytest
from support import DOUBLE_ENTRY, DOUBLE_REFERENCE, PROBLEMS, REPO, write_problem
from test_sharing import Rig

import harness
from harness.core.entry import Entry
from harness.core.errors import Cause, UnsupportedError
from harness.core.options import Options
from harness.core.tasks import Evaluate, Reply
from harness.core.verdict import Failure, Verdict
from harness.formats.catalog import describe
from harness.host import devices, requirements
from harness.host.devices import Device, resolve_device
from harness.judge import blame
from harness.judge.blame import Footprint
from harness.judge.timing import gpu_neighbours
from harness.run.local import devices_for

CARDS = [Device(f"GPU-{index}") for index in range(3)]


@pytest.fixture
def machine(monkeypatch):
    """Three cards. As with the real NVML, a search by UUID fails if any of them is lost."""
    state = SimpleNamespace(lost=set(), pids=[], mode=pynvml.NVML_COMPUTEMODE_DEFAULT, cuda=13000)
    state.displays = set()
    state.capability = (9, 0)

    def reach(uuid):
        if uuid in state.lost:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
        return uuid

    functions = {
        "DeviceGetCount": lambda: len(CARDS),
        "DeviceGetHandleByIndex": lambda index: reach(f"GPU-{index}"),
        "DeviceGetHandleByUUID": lambda uuid: reach(min(state.lost, default=uuid)),
        "DeviceGetUUID": reach,
        "DeviceGetName": reach,
        "DeviceGetMemoryInfo": reach,
        "DeviceIsMigDeviceHandle": lambda handle: handle.startswith("MIG-"),
        "DeviceGetDeviceHandleFromMigDeviceHandle": lambda handle: "GPU-0",
        "DeviceGetCudaComputeCapability": lambda handle: {it.gpu_uuid: state.capability for it in CARDS}[
            handle
        ],
        "DeviceGetComputeMode": lambda handle: state.mode,
        "DeviceGetDisplayActive": lambda handle: int(reach(handle) in state.displays),
        "DeviceGetComputeRunningProcesses": lambda handle: [SimpleNamespace(pid=it) for it in state.pids],
        "SystemGetCudaDriverVersion_v2": lambda: state.cuda,
        "SystemGetDriverVersion": lambda: "550.54",
    }
    for name, function in functions.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", function)
    for module in (devices, requirements, gpu_neighbours):
        monkeypatch.setattr(module, "nvml", lambda: pynvml)
    monkeypatch.setattr(devices, "_torch_is_cpu_only", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return state


@pytest.mark.parametrize("visible", [None, "0,1,2", "GPU-0,GPU-1,GPU-2"])
def test_a_lost_card_keeps_its_number_and_the_others_work(machine, monkeypatch, visible):
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    machine.lost = {"GPU-0"}
    assert devices_for("auto") == CARDS[1:]
    assert resolve_device("cuda:2").name == "GPU-2"
    with pytest.raises(UnsupportedError, match="cuda:0 is lost"):
        resolve_device("cuda:0")
    machine.lost = {card.gpu_uuid for card in CARDS}
    with pytest.raises(UnsupportedError, match="Every GPU is lost"):
        resolve_device("auto")


def test_a_reward_takes_a_free_card_at_its_first_call_and_never_the_cpu(machine, monkeypatch):
    def card_taken(made):
        assert made(["no code"]) == [0.0]
        return made._judge.session.backend.describe()[0].gpu_uuid

    first, second = (harness.Reward("top_k", allow_partial_sandbox=True) for _ in range(2))
    busy = {"GPU-0", "GPU-2"}
    monkeypatch.setattr(gpu_neighbours, "count_other_processes", busy.__contains__)
    assert card_taken(first) == "GPU-1"
    busy.add("GPU-1")
    with pytest.raises(UnsupportedError, match="is in use"):
        card_taken(second)
    assert card_taken(harness.Reward("top_k", device="cuda:2", allow_partial_sandbox=True)) == "GPU-2"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(UnsupportedError, match=r"no GPU \(CUDA_VISIBLE_DEVICES is ''\)"):
        harness.Reward("top_k")


def test_a_job_on_a_card_that_is_lost_moves_to_another(machine, monkeypatch):
    crash = Failure(Verdict.RUNTIME_ERROR, "CUDA error: unspecified launch failure")
    rig = Rig(monkeypatch, CARDS, lambda call: crash if call.gpu_uuid in machine.lost else None)
    machine.lost = {"GPU-0", "GPU-1"}
    assert rig.run(1) + rig.run(1) == [Verdict.ACCEPTED] * 2
    assert [call.gpu_uuid for call in rig.calls] == ["GPU-0", "GPU-2", "GPU-2"]
    assert [it.gpu_uuid for it in rig.backend.describe()] == ["GPU-2"]
    machine.lost.add("GPU-2")
    assert rig.run(1) + rig.run(1) == [Verdict.HARNESS_ERROR] * 2


def test_an_entry_cannot_bring_down_every_card_in_turn(machine, monkeypatch):
    rig = Rig(
        monkeypatch, CARDS, lambda call: machine.lost.add(call.gpu_uuid) or Failure(Verdict.TIMEOUT, "")
    )
    assert rig.run(1) == [Verdict.HARNESS_ERROR] and len(machine.lost) == 2


@pytest.mark.parametrize(
    ("held_gb", "left_gb", "cause", "verdict"),
    [
        (78, 1, Cause.OUT_OF_MEMORY, "memory_limit"),
        (10, 69, Cause.OUT_OF_MEMORY, "problem_error"),
        (1, 0, Cause.OUT_OF_MEMORY, "problem_error"),
        (3, 1, Cause.OUT_OF_MEMORY, "problem_error"),
        (45, 1, Cause.OUT_OF_MEMORY, "memory_limit"),
        (78, 1, None, "problem_error"),
    ],
)
def test_a_full_card_is_the_fault_of_whoever_held_it(monkeypatch, held_gb, left_gb, cause, verdict):
    free_bytes = [(left_gb + held_gb) << 30, left_gb << 30]
    card = SimpleNamespace(
        is_initialized=lambda: True,
        mem_get_info=lambda: (free_bytes.pop(), 80 << 30),
        memory_reserved=lambda: 0,
        get_device_properties=lambda index: SimpleNamespace(total_memory=80 << 30),
    )
    monkeypatch.setattr("harness.judge.blame.torch", SimpleNamespace(cuda=card))
    footprint = Footprint(SimpleNamespace(release=lambda discard: None))
    with footprint.measuring_gpu_memory():
        pass
    reply = blame.assign_blame(Reply(failure=Failure(Verdict.PROBLEM_ERROR, "", cause=cause)), [footprint])
    assert (reply.failure.verdict, reply.failure.cause) == (verdict, cause)


@pytest.mark.gpu(alone=True)
def test_an_entry_that_fills_the_card_has_passed_the_memory_limit(judge, tmp_path):
    hungry = "import torch\n" + DOUBLE_REFERENCE.replace(
        "    return 2 * x\n",
        "    torch.cuda.empty_cache()\n    torch.empty(4 << 30, dtype=torch.uint8, device=x.device)\n"
        "    torch.cuda.empty_cache()\n    return 2 * x\n",
        1,
    )
    problem = write_problem(tmp_path / "double", reference=hungry)
    fill = "held = torch.empty(torch.cuda.mem_get_info()[0] - (2 << 30), dtype=torch.uint8, device='cuda')\n"
    result = judge("import torch\n" + fill + DOUBLE_ENTRY, problem, "cuda", static_checks=False)
    assert result.verdict == "memory_limit" and "The entry held" in result.message, result.message
    assert judge(DOUBLE_ENTRY, problem, "cuda").accepted


@pytest.fixture
def batch(monkeypatch, request):
    """A stand-in for a fork server on GPU-0, with three children on the card. One of them is ending."""
    code = """if True:
        import os, sys
        for ends in (False, False, True):
            if os.fork() == 0:
                ends or sys.stdin.read()
                os._exit(0)
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)
        print(flush=True)
        sys.stdin.read()
    """
    # The virtual environment may itself lie in the /tmp that a wrapper hides.
    python, wrapper = os.path.realpath(sys.executable), getattr(request, "param", ())
    command = [*wrapper, python, "-c", code, "harness/sandbox/boot.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | CARDS[0].settings(), **pipes) as server:
        server.stdout.readline()
        children = psutil.Process(server.pid).children()
        running = [child.pid for child in children if child.status() != psutil.STATUS_ZOMBIE]
        monkeypatch.setattr(gpu_neighbours, "_uses_gpu", lambda process: process.pid in running)
        yield [child.pid for child in children]


@pytest.mark.parametrize("in_container", [False, True])
def test_our_own_processes_are_not_strangers_even_as_they_end(machine, batch, in_container):
    machine.pids = [pid + (1 << 23) * in_container for pid in batch]
    assert gpu_neighbours.find_neighbours("GPU-0", batch[0]).other_processes == 0
    machine.pids.append(os.getpid())
    assert gpu_neighbours.find_neighbours("GPU-0", batch[0]).other_processes == 1


@pytest.mark.skipif(subprocess.call("unshare -rm true", shell=True) != 0, reason="needs user namespaces")
@pytest.mark.parametrize(
    ("batch", "others"),
    [
        (["unshare", "-rm", "sh", "-c", f'mount {source} /tmp && exec "$@"', "sh"], others)
        for source, others in (("-t tmpfs none", 3), ("--rbind /tmp", 0))
    ],
    indirect=["batch"],
    ids=["a private /tmp", "our /tmp mounted again"],
)
def test_a_harness_counts_as_another_process_unless_it_locks_our_files(machine, batch, others):
    machine.pids = batch
    assert gpu_neighbours.find_neighbours("GPU-0", batch[0]).other_processes == others


def test_a_display_on_the_card_is_warned_of(machine):
    machine.displays, machine.lost = {"GPU-0", "GPU-2"}, {"GPU-2"}
    (warning,), *others = (list(gpu_neighbours.find_neighbours(it.gpu_uuid, 0).warnings()) for it in CARDS)
    assert (warning.rule, "display" in warning.message, others) == ("gpu-shared", True, [[], []])


def test_our_processes_on_another_card_hide_no_stranger(machine, batch):
    machine.pids = [(1 << 23) + index for index in range(3)]
    assert gpu_neighbours.find_neighbours("GPU-1", batch[0]).other_processes == 3


def test_the_card_and_the_driver_are_checked(machine, monkeypatch):
    monkeypatch.setattr(requirements, "_cuda_of_torch", lambda: 13)
    assert not list(requirements.check_gpu(CARDS[1]))
    machine.lost, machine.mode, machine.cuda = {"GPU-0"}, pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS, 12040
    lost, exclusive, driver = requirements.check_gpu(CARDS[1])
    assert (lost.severity, exclusive.severity, driver.severity) == ("warning", "error", "error")
    assert "-i GPU-1 -c DEFAULT" in exclusive.remedy and "550.54 runs only CUDA 12" in driver.message


@pytest.mark.parametrize("name", ["triton_rows", "helion_tiled", "cuda_quads"])
@pytest.mark.parametrize("capability", [(7, 5), (8, 0)])
def test_triton_and_helion_are_unsupported_on_a_card_before_ampere(machine, monkeypatch, name, capability):
    machine.capability = capability
    rig = Rig(monkeypatch, CARDS[:1], lambda call: None)
    entry = Entry.read(REPO / f"submissions/causal_conv1d/maintainers/{name}.py")
    result = rig.backend.run(Evaluate(describe(PROBLEMS / "causal_conv1d"), entry, Options("test")))
    if capability == (7, 5) and name != "cuda_quads":
        assert result.verdict == "unsupported" and "GPU-0 has 7.5" in result.message and not rig.calls
    else:
        assert result.accepted
    warned = any("capability 8.0" in it.message for it in requirements.check_gpu(CARDS[0]))
    assert warned == (capability == (7, 5))


def test_a_mig_slice_has_the_capability_of_its_card(machine):
    assert Device("MIG-slice").capability == (9, 0)


@pytest.mark.parametrize(
    ("release", "restricted", "remedy"),
    [
        ("4.4.0", "0", "not gVisor"),
        ("5.4.0-216-generic", "0", "Linux 5.12"),
        ("6.8.0-45-generic", "1", "kernel.apparmor_restrict_unprivileged_userns=0"),
        ("6.8.0-45-generic", "0", "outside the container"),
    ],
)
def test_a_partial_sandbox_is_explained(monkeypatch, tmp_path, release, restricted, remedy):
    (tmp_path / "kernel").mkdir()
    (tmp_path / "kernel/apparmor_restrict_unprivileged_userns").write_text(f"{restricted}\n")
    monkeypatch.delenv("KH_SANDBOX", raising=False)
    monkeypatch.setattr(requirements, "_SETTINGS", tmp_path)
    monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(release=release))
    monkeypatch.setattr(requirements, "_try_sandbox", lambda *_: ("signals",))
    off, (conflict,) = requirements.check_sandbox(Device())
    assert off == ("signals",) and remedy in conflict.remedy
