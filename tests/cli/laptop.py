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


def installed_on(platform, *extras):
    """The names of the packages that pip would install there, without their own dependencies."""
    return {it.name for it in _declared(platform, extras)}


def _declared(platform, extras):
    project = tomllib.loads((REPO / "pyproject.toml").read_text())["project"]
    further = [it for name in extras for it in project["optional-dependencies"][name]]
    return _wanted(project["dependencies"] + further, platform)


def _wanted(requirements, platform, extras=()):
    places = [{"sys_platform": platform, "extra": extra} for extra in ("", *extras)]
    return {
        it for it in map(Requirement, requirements) if not it.marker or any(map(it.marker.evaluate, places))
    }


class Laptop:
    def __init__(self, folder, *extras):
        venv.create(folder / "venv", symlinks=True)
        self.python, self.home = folder / "venv/bin/python", folder / "home"
        self.home.mkdir()
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder / "venv"}))
        (packages / "harness").symlink_to(REPO / "harness")
        (packages / "off_linux.py").write_text(_OFF_LINUX)
        (packages / "off_linux.pth").write_text("import off_linux\n")
        pending, done = _declared("darwin", extras), set()
        while pending := pending - done:
            done.add(requirement := pending.pop())
            package = importlib.metadata.distribution(requirement.name)
            for name in {it.parts[0] for it in package.files} - {"..", "__pycache__", *os.listdir(packages)}:
                (packages / name).symlink_to(package.locate_file(name))
            pending |= _wanted(package.requires or (), "darwin", requirement.extras)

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
