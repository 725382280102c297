"""The process that times one problem's peers, with the judge's own timer and lock."""

import os
import socket
import sys
import traceback
from collections.abc import Callable
from typing import Any

import torch

from benchmarks.peers import PEERS, Peer
from benchmarks.peers_runner import PeerTimes
from harness.formats.binding import Binding
from harness.judge.checking.elements import Expected, compare
from harness.judge.context import Context
from harness.judge.timing.yardsticks import time_callable
from harness.process.requests import Startup
from harness.process.spawner import Spawner
from harness.schema.problem import Problem


def serve(startup: Startup) -> None:
    assert startup.spawn_fd is not None
    sys.path.insert(0, os.getcwd())
    problem = startup.channel.receive_parcel(Problem).message
    context = Context(Spawner(socket.socket(fileno=startup.spawn_fd)), lambda progress: None)
    context.start_device()
    binding = context.bind(problem)
    for peer in PEERS.get(problem.name, ()):
        try:
            times = PeerTimes(peer.name, _time_peer(context, binding, peer), peer.as_speedup)
        except Exception:
            times = PeerTimes(peer.name, failure=traceback.format_exc())
        startup.channel.send(times)


@torch.no_grad()
def _time_peer(context: Context, binding: Binding, peer: Peer) -> tuple[float, ...]:
    # Outside the lock, where seconds of importing keep nobody waiting.
    peer.load_libraries()
    problem, prepared = binding.problem, []
    for case in problem.cases_of("benchmark"):
        with context.lock.shared(), context.problem_code(f"running {peer.name} on {case.label}"):
            data = binding.generate(case, 0)
            calls = peer.prepare(binding, data)
            outputs = [call() for call in calls]
            if peer.solves_problem:
                wanted = binding.reference(data)
                for output in outputs:
                    if mismatch := compare(output, Expected(wanted, wanted.dtype), problem.check):
                        raise ValueError(f"its answer is wrong: {mismatch.summary}")
        prepared.append(calls)
    with context.lock.exclusive(), context.problem_code(f"timing {peer.name}"):
        return tuple(min(_span_us(context, call) for call in calls) for calls in prepared)


def _span_us(context: Context, call: Callable[[], Any]) -> float:
    """On a CPU there is no trace, and the wall time stands for it."""
    for _ in range(3):
        measured = time_callable(context, call)
        if span_us := measured.kernel_us if context.on_gpu else measured.event_us:
            return span_us
    raise RuntimeError("the profiler keeps losing part of the trace")
