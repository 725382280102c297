"""The process that imports torch once, and forks every judge and worker so that they start quickly.

It never touches the GPU, runs no torch operation (a thread pool would not survive the fork), and is
never given a seed or an entry's source, because every worker inherits a copy of its memory.
"""

import contextlib
import gc
import importlib
import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Iterator

from harness.core.codec import from_json
from harness.sandbox import compilers, namespaces, scratch, seccomp, supervisor
from harness.sandbox.requests import SpawnRequest

REQUEST_BYTES = 1 << 16


def main(request_fd: str) -> None:
    requests = socket.socket(fileno=int(request_fd))
    # glibc has read this already, and forks inherit its effect. It would only slow down the compilers.
    del os.environ["GLIBC_TUNABLES"]
    # Probed while this process is small, and forks are cheap.
    support = namespaces.probe()
    # The result is cached, so that no child has to run the compilers to find their files.
    compilers.needed_paths()
    scratch.sweep()
    # Every sandboxed child loads a seccomp filter.
    _preload(("seccompy",))
    seccomp.prepare()
    while True:
        raw, fds, _, _ = socket.recv_fds(requests, REQUEST_BYTES, 3)
        if not raw:
            break
        request = from_json(SpawnRequest, raw)
        _preload((request.module, *request.preload))
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        if fds and os.fork() == 0:
            try:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                requests.close()
                supervisor.supervise(request, fds, support)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(0)
        for fd in fds:
            os.close(fd)
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    os._exit(0)


@contextlib.contextmanager
def gpu_named_by_index() -> Iterator[None]:
    """Keeps CUDA from being initialised here, since no forked child could then use it.

    Libraries ask torch for a GPU as they load. Given an index, torch only has NVML count the cards. Given a
    UUID, it initialises CUDA if that is a MIG slice's, or if any card is lost.
    """
    if uuid := os.environ.get("CUDA_VISIBLE_DEVICES"):
        os.environ["CUDA_VISIBLE_DEVICES"] = "0"
    try:
        yield
    finally:
        if uuid:
            os.environ["CUDA_VISIBLE_DEVICES"] = uuid


def _preload(modules: tuple[str, ...]) -> None:
    missing = [name for name in modules if name not in sys.modules]
    if not missing:
        return
    # Libraries run subprocesses as they load, and need their exit statuses.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    gc.disable()
    for name in missing:
        # If the import fails, the child gets the same error, and can report it.
        with contextlib.suppress(Exception), gpu_named_by_index():
            importlib.import_module(name)
    for thread in threading.enumerate():
        if thread is not threading.current_thread() and not thread.daemon:
            thread.join()
    # Otherwise each child's first garbage collection would write to every page, and so copy it.
    gc.freeze()
    gc.enable()
