"""Filters on system calls, which close what the namespaces or Landlock leave open (man 2 seccomp).

Each applies to the calling thread and its descendants. seccompy is imported only where it is used, because
it is slow to load and the user's process has no need of it.
"""

import contextlib
import ctypes
import errno
import os
import select
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from seccompy import Filter
    from seccompy.notify import Notification

_CHMODS = ("chmod", "fchmod", "fchmodat", "fchmodat2")
_REFUSED = {
    # CUDA tries to connect to its daemons, and carries on without them if their sockets do not exist.
    errno.ENOENT: ("connect",),
    errno.EPERM: ("chown", "fchown", "lchown", "fchownat", "file_setattr"),
    # An access control list is an extended attribute. Programs that copy files ignore this error.
    errno.ENOTSUP: (
        *("setxattr", "lsetxattr", "fsetxattr", "setxattrat"),
        *("removexattr", "lremovexattr", "fremovexattr", "removexattrat"),
    ),
    # io_uring can open sockets and set attributes without the system calls that a filter sees.
    errno.ENOSYS: ("io_uring_setup",),
}
_SOCKET_TYPE_MASK = 0xF
# The kernel ignores the upper half of an int argument, so a filter must ignore it too.
_INT_MASK = 0xFFFFFFFF
_X32_BIT = 0x40000000
_AT_CWD = -100
_LONGEST_PATH = 4096


def prepare() -> None:
    """Call it before forking. On its first use seccompy runs ldconfig to find libc, and then remembers it."""
    with contextlib.suppress(ImportError, OSError):
        import seccompy

        seccompy.supported()


def restrict(to_supervisor: socket.socket) -> bool:
    """Loads the filter that takes the place of namespaces. Returns False if this machine cannot load it.

    Linkers and `shutil.copy` set the modes of the files that they write, so chmod cannot just be refused. A
    filter cannot read a path either, so each chmod is passed to `serve_chmods` in the supervisor.
    """
    try:
        listener = _filter().load()
    except (ImportError, OSError):
        return False
    assert listener
    with listener:
        socket.send_fds(to_supervisor, [b"."], [listener.fileno()])
    return True


def block_vsock() -> None:
    """Loads the filter that complements the namespaces, if this machine can.

    A vsock socket leads from a virtual machine to its host, such as Windows under WSL 2, and a network
    namespace does not stop it.
    """
    with contextlib.suppress(ImportError, OSError):
        from seccompy import ArgCmp, CmpOp, Filter, FilterFlag

        # Without this flag, Linux before 5.16 turns on Spectre mitigations that slow the entry's host code.
        rules = Filter(flags=FilterFlag.SPEC_ALLOW)
        for number in _numbers("socket"):
            rules.errno(number, errno.EACCES, args=[ArgCmp(0, CmpOp.MASKED_EQ, socket.AF_VSOCK, _INT_MASK)])
        for number in _numbers("io_uring_setup"):
            rules.errno(number, errno.ENOSYS)
        rules.load()


def _filter() -> "Filter":
    from seccompy import ArgCmp, CmpOp, Filter, FilterFlag

    rules = Filter(flags=FilterFlag.NEW_LISTENER)
    for error, names in _REFUSED.items():
        for number in _numbers(*names):
            rules.errno(number, error)
    for number in _numbers(*_CHMODS):
        rules.notify(number)
    for number in _numbers("socket", "socketpair"):
        # CUDA cannot start without a Unix socket. These two kinds can reach nobody without connect().
        for kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):
            is_of_kind = ArgCmp(1, CmpOp.MASKED_EQ, kind, _SOCKET_TYPE_MASK)
            rules.allow(number, args=[ArgCmp(0, CmpOp.EQ, socket.AF_UNIX), is_of_kind])
        rules.errno(number, errno.EACCES)
    for number in _numbers("prlimit64"):
        # Lowering another process's resource limits can kill it, just as a signal can.
        rules.errno(number, errno.EPERM, args=[ArgCmp(0, CmpOp.NE, 0), ArgCmp(2, CmpOp.NE, 0)])
    return rules


def _numbers(*names: str) -> list[int]:
    """x86-64 has a second number for each call, for its x32 programs. ARM lacks the oldest calls."""
    from seccompy import syscall_nr

    numbers = []
    for name in names:
        with contextlib.suppress(ValueError):
            numbers += [syscall_nr(name), syscall_nr(name) | _X32_BIT]
    return numbers


def serve_chmods(from_child: socket.socket, folders: Sequence[str]) -> None:
    """Carries out the child's chmods inside `folders`, until every process under the filter has ended."""
    if not (fds := socket.recv_fds(from_child, 1, 1)[1]):
        return
    from seccompy.notify import Listener

    own = [os.path.realpath(folder) for folder in folders]
    with Listener(fds[0]) as listener:
        poller = select.poll()
        poller.register(listener, select.POLLIN)
        while poller.poll()[0][1] & select.POLLIN:
            # Both steps fail if the caller has been killed meanwhile.
            with contextlib.suppress(OSError):
                call = listener.recv()
                listener.respond(call.id, error=_chmod(call, own))


def _chmod(call: "Notification", folders: Sequence[str]) -> int:
    """Returns an errno, or 0. The file is opened first, so it cannot be swapped after it was checked."""
    try:
        path, mode = _chmod_arguments(call)
        fd = os.open(path, os.O_PATH)
        try:
            opened = f"/proc/self/fd/{fd}"
            if not any(map(Path(os.readlink(opened)).is_relative_to, folders)):
                return errno.EPERM
            os.chmod(opened, mode & 0o777)
        finally:
            os.close(fd)
    except OSError as error:
        return error.errno or errno.EPERM
    except (OverflowError, ValueError):
        return errno.EINVAL
    return 0


def _chmod_arguments(call: "Notification") -> tuple[str, int]:
    """The caller's file, as a path that is valid in this process, and the new mode."""
    from seccompy import syscall_name

    name, caller = syscall_name(call.nr), f"/proc/{call.pid}"
    if name == "fchmod":
        return f"{caller}/fd/{ctypes.c_int(call.args[0]).value}", call.args[1]
    folder_fd, address, mode = (_AT_CWD, *call.args[:2]) if name == "chmod" else call.args[:3]
    with open(f"{caller}/mem", "rb", buffering=0) as memory:
        path = os.fsdecode(os.pread(memory.fileno(), _LONGEST_PATH, address).partition(b"\0")[0])
    if path.startswith("/proc/self/"):
        path = caller + path.removeprefix("/proc/self")
    folder_fd = ctypes.c_int(folder_fd).value
    return os.path.join(f"{caller}/cwd" if folder_fd == _AT_CWD else f"{caller}/fd/{folder_fd}", path), mode
