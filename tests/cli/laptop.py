"""An entrant's laptop: a real environment with only what pyproject.toml installs off Linux.

The packages are links to this environment's, so making it takes no download. Its Python has also lost what
macOS or Windows lacks.
"""

import importlib.metadata
import os
import subprocess
import sysconfig
import tomllib
import venv
from pathlib import Path

from packaging.requirements import Requirement
from support import REPO

_OFF_LINUX = """\
import ctypes, os, signal, socket, subprocess, sys, sysconfig

def no_library(*arguments, **keywords):
    raise OSError("no such library")

sysconfig.get_config_vars()
sys.platform, ctypes.CDLL = "elsewhere", no_library
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"]))
for module, names in {
    os: "fork getuid killpg memfd_create pidfd_open pread sched_getaffinity statvfs uname "
        "O_CLOEXEC O_DIRECTORY O_NOFOLLOW O_NONBLOCK O_PATH",
    signal: "SIGALRM SIGCHLD SIGHUP SIGKILL SIGPIPE alarm",
    socket: "AF_UNIX",
}.items():
    for name in names.split():
        vars(module).pop(name, None)
"""


def installed_on(platform):
    """The names of the packages that pip would install there."""
    declared = tomllib.loads((REPO / "pyproject.toml").read_text())["project"]["dependencies"]
    return {it.name for it in _wanted(declared, platform)}


def _wanted(requirements, platform):
    parsed = map(Requirement, requirements)
    return [
        it for it in parsed if not it.marker or it.marker.evaluate({"sys_platform": platform, "extra": ""})
    ]


class Laptop:
    def __init__(self, folder):
        venv.create(folder / "venv", symlinks=True)
        self.python, self.home = folder / "venv/bin/python", folder / "home"
        self.home.mkdir()
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder / "venv"}))
        (packages / "harness").symlink_to(REPO / "harness")
        (packages / "off_linux.py").write_text(_OFF_LINUX)
        (packages / "off_linux.pth").write_text("import off_linux\n")
        pending = installed_on("darwin")
        while pending:
            package = importlib.metadata.distribution(pending.pop())
            new = {it.parts[0] for it in package.files} - {"..", "__pycache__", *os.listdir(packages)}
            for name in new:
                (packages / name).symlink_to(package.locate_file(name))
            if new:
                pending |= {it.name for it in _wanted(package.requires or (), "darwin")}

    def start(self, *arguments, env=None):
        return subprocess.Popen(
            [self.python, "-P", *map(str, arguments)],
            cwd=self.home,
            env={"HOME": str(self.home)} | (env or {}),
            text=True,
            **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE),
        )

    def run(self, *arguments, env=None, input=""):
        with self.start(*arguments, env=env) as process:
            output = process.communicate(input, timeout=120)
        assert "Traceback" not in output[1], output[1]
        return subprocess.CompletedProcess(arguments, process.returncode, *output)

    def kh(self, *arguments, **options):
        return self.run("-m", "harness", *arguments, **options)
