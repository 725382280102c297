"""The process that times one problem's peers, with the judge's own timer and lock."""

import importlib.util
import os
import socket
import sys
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from benchmarks.peers import PEERS, Peer
from benchmarks.peers_attention import Calls
from benchmarks.peers_runner import PeerTimes
from harness.core.problem import Case, Problem
from harness.formats.binding import Binding
from harness.judge.checking.elements import Expected, compare
from harness.judge.context import Context
from harness.judge.timing.baselines import time_callable
from harness.runtime.tensor_trees import tensors_in
from harness.sandbox.requests import Startup
from harness.sandbox.spawner import Spawner


def serve(startup: Startup) -> None:
    assert startup.spawn_fd is not None
    sys.path.insert(0, os.getcwd())
    problem = startup.channel.receive_parcel(Problem).message
    context = Context(Spawner(socket.socket(fileno=startup.spawn_fd)), lambda progress: None)
    context.start_device()
    binding = context.bind(problem)
    for peer in PEERS.get(problem.name, ()):
        try:
            if absence := _load(peer, context):
                times = PeerTimes(peer.name, absence=absence)
            else:
                times = PeerTimes(peer.name, _time_peer(context, binding, peer))
        except Exception:
            times = PeerTimes(peer.name, failure=traceback.format_exc())
        startup.channel.send(times)


def _load(peer: Peer, context: Context) -> str | None:
    """Imports outside the lock, where it keeps nobody waiting. Returns why the peer cannot run, if so."""
    if peer.needs_gpu and not context.on_gpu:
        return "needs a GPU"
    for name in peer.imports:
        if (peer.package or peer.file) and importlib.util.find_spec(name.partition(".")[0]) is None:
            return f"needs {peer.file} in a --peer-path" if peer.file else f"needs pip install {peer.package}"
        importlib.import_module(name)
    return None


def _time_peer(context: Context, binding: Binding, peer: Peer) -> tuple[float, ...]:
    prepared = []
    for case in binding.problem.cases_of("benchmark"):
        with context.lock.shared(), context.problem_code(f"running {peer.name} on {case.label}"):
            prepared.append(checked_calls(binding, peer, case))
    with context.lock.exclusive(), context.problem_code(f"timing {peer.name}"):
        return tuple(min((_span_us(context, call) for call in calls), default=0.0) for calls in prepared)


def checked_calls(binding: Binding, peer: Peer, case: Case) -> Calls:
    """The peer's calls as they are timed, each of which has run once."""
    data = binding.generate(case, 0)
    graded = binding.problem.gradient_inputs if case.direction == "backward" else ()
    leaves = [data[index].requires_grad_() for index in graded]
    calls, reference = peer.prepare(binding, data), partial(binding.reference, data)
    if leaves:
        cotangent = torch.randn_like(reference())
        calls = tuple(partial(_both_passes, call, leaves, cotangent) for call in calls)
        reference = partial(_both_passes, reference, leaves, cotangent)
    outputs = [call() for call in calls]
    if peer.solves_problem:
        wanted = reference()
        for output in outputs:
            _require_equal(binding, output, wanted)
    return calls


def _both_passes(forward: Callable[[], Any], leaves: list[torch.Tensor], cotangent: torch.Tensor) -> Any:
    output = forward()
    return output.detach(), *torch.autograd.grad(output, leaves, cotangent)


def _require_equal(binding: Binding, output: Any, wanted: Any) -> None:
    for got, values in zip(tensors_in(output), tensors_in(wanted), strict=True):
        if mismatch := compare(got, Expected(values, values.dtype), binding.problem.check):
            raise ValueError(f"its answer is wrong: {mismatch.summary}")


def _span_us(context: Context, call: Callable[[], Any]) -> float:
    """On a CPU there is no trace, and the wall time stands for it."""
    for _ in range(3):
        measured = time_callable(context, call)
        if span_us := measured.kernel_us if context.on_gpu else measured.event_us:
            return span_us
    raise RuntimeError("the profiler keeps losing part of the trace")
