"""Starting the fork server, asking it for children, and stopping them."""

import contextlib
import select
import socket
import subprocess
import sys
from pathlib import Path

from harness.core.codec import to_json
from harness.core.errors import HarnessError
from harness.sandbox import folder_tree, scratch
from harness.sandbox.channel import Channel, ChannelClosed
from harness.sandbox.child_environment import child_environment
from harness.sandbox.requests import Exit, SpawnRequest

STARTUP_TIMEOUT_S = 600.0
"""For the harness's own start. Importing torch and Helion from a cold network disk can take minutes."""
_STOP_TIMEOUT_S = 60.0


def boot_command(module: str, *arguments: str) -> list[str]:
    """The command that calls a module's `main` in a new Python."""
    return [sys.executable, "-P", str(Path(__file__).with_name("boot.py")), module, *arguments]


class Child:
    def __init__(self, channel: socket.socket, control: socket.socket, directory: str) -> None:
        self.channel = Channel(channel)
        self._control = control
        self._directory = directory
        self._exit: Exit | None = None

    @property
    def running(self) -> bool:
        poller = select.poll()
        poller.register(self._control, select.POLLIN)
        return not poller.poll(0)

    def ask_to_stop(self) -> None:
        """Safe from any thread."""
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)

    def stop(self, grace_s: float = 0.0) -> Exit:
        """Kills the child's process tree. `grace_s` gives one that is already exiting time to report why."""
        if self._exit is None:
            reports = Channel(self._control)
            with contextlib.suppress(TimeoutError, ChannelClosed):
                self._exit = reports.receive(Exit, timeout_s=grace_s)
            if self._exit is None:
                self.ask_to_stop()
                try:
                    self._exit = reports.receive(Exit, timeout_s=_STOP_TIMEOUT_S)
                except (TimeoutError, ChannelClosed):
                    self._exit = Exit("lost", log="Its supervisor process was killed, or stopped responding.")
                    folder_tree.remove(self._directory)
            self.abandon()
        return self._exit

    def abandon(self) -> None:
        """Closes the sockets without waiting. If the child has started, its supervisor then kills it."""
        self._exit = self._exit or Exit("stopped")
        self._control.close()
        self.channel.close()
        # If the child never started, the folder is still empty, and no supervisor will remove it.
        with contextlib.suppress(OSError):
            Path(self._directory).rmdir()
        scratch.remove_if_abandoned(self._directory)


class Spawner:
    """Safe to share between threads and processes: a request is one packet."""

    def __init__(self, requests: socket.socket) -> None:
        self._requests = requests

    def preload(self, module: str, others: tuple[str, ...]) -> None:
        """Have the server import what a coming child needs, while the caller does something else."""
        with contextlib.suppress(OSError):
            self._requests.send(to_json(SpawnRequest(module, "", others)).encode())

    def spawn(self, request: SpawnRequest, *, may_spawn: bool = False) -> Child:
        control, far_control = socket.socketpair()
        channel, far_channel = socket.socketpair()
        child = Child(channel, control, request.directory)
        with far_control, far_channel:
            fds = [far_control.fileno(), far_channel.fileno(), *([self._requests.fileno()] * may_spawn)]
            try:
                socket.send_fds(self._requests, [to_json(request).encode()], fds)
            except OSError as error:
                child.abandon()
                raise HarnessError(f"The fork server is gone: {error}.") from None
        return child


class ForkServer(Spawner):
    def __init__(self, settings: dict[str, str]) -> None:
        requests, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        super().__init__(requests)
        with far_end:
            self._process = subprocess.Popen(
                boot_command("harness.sandbox.fork_server", str(far_end.fileno())),
                pass_fds=[far_end.fileno()],
                env=child_environment(settings),
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                # Ctrl-C reaches the user's process alone, which then stops the others in order.
                start_new_session=True,
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def close(self, patience_s: float = 2.0) -> None:
        """Call it once every child has been told to stop. Returns when they are all gone."""
        self._requests.close()
        try:
            self._process.wait(timeout=patience_s)
        except subprocess.TimeoutExpired:
            # It is in the middle of an import. The supervisors finish their work without it.
            self._process.kill()
            self._process.wait()
