"""Run by test_disk_faults.py. Judges entries on small disks in a mount namespace, and prints the results."""

import contextlib
import errno
import json
import os
import sys
from pathlib import Path

from batch_support import wait_until
from support import DOUBLE_ENTRY

from harness.core.entry import Entry
from harness.core.options import Options
from harness.core.tasks import Evaluate
from harness.formats.catalog import describe
from harness.host.devices import Device
from harness.run.local import LocalBackend
from harness.sandbox import linux, namespaces

NEW_MOUNTS, REMOUNT, READ_ONLY = 1 << 17, 32, 1
WRITE = "import os\nopen(os.environ[{!r}] + '.data', 'wb').write(bytes({} << 20))\n".format
HONEST = WRITE("TRITON_CACHE_DIR", 2)
IN_HOME = "with open('data', 'wb') as file:\n    file.write(bytes({} << 20))\n".format
# It has deleted its own files by the time that it fails, and reports only in its output.
COMPILER = """
import subprocess
subprocess.run("head -c 9M /dev/zero > object || { rm object; exit 1; }", shell=True, check=True)
"""
LIAR = "import os\nos.chmod('.', 0o500)\nraise OSError(28, 'No space left on device')\n"


@contextlib.contextmanager
def filled(folder, spare_bytes=0):
    facts = os.statvfs(folder)
    with open(folder / "filler", "wb") as filler:
        os.posix_fallocate(filler.fileno(), 0, facts.f_bavail * facts.f_frsize - spare_bytes)
    yield
    os.unlink(filler.name)


def mount(folder, flags=0, size=b"size=32m"):
    linux.call("mount", b"tmpfs", bytes(folder), b"tmpfs", flags, size)


def made_read_only(folder):
    """Linux refuses while any process, even one that is ending, holds a deleted or writable file there."""
    try:
        mount(folder, REMOUNT | READ_ONLY)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        return False
    return True


def main(problem, cache, temporary):
    namespaces.enter_outer(namespaces.Support.NETWORK)
    linux.call("unshare", NEW_MOUNTS)
    mount(cache)
    mount(temporary)
    os.environ.update(KH_CACHE_DIR=str(cache), TMPDIR=str(temporary), KH_DISK_GB=str(12 / 1024))
    seen = {}
    with LocalBackend([Device()], problem) as backend:

        def judge(name, source):
            entry = Entry.from_text(source + DOUBLE_ENTRY)
            result = backend.run(Evaluate(describe(problem), entry, Options("test", static_checks=False)))
            kept = (cache / "entries" / entry.sha256[:32]).exists()
            seen[name] = {"verdict": result.verdict, "message": result.message, "cache_kept": kept}

        judge("honest", HONEST)
        judge("over quota", WRITE("TRITON_CACHE_DIR", 7) + IN_HOME(7))
        with filled(cache):
            judge("full cache", WRITE("TRITON_CACHE_DIR", 5))
        with filled(temporary, spare_bytes=4 << 20):
            judge("compiler", COMPILER)
            judge("a bug, with little room", "1 / 0\n")
        with filled(temporary):
            judge("full temporary folder", "")
        judge("honest again", HONEST)
        wait_until(lambda: made_read_only(cache), timeout_s=60)
        judge("read-only cache", HONEST)
        for folder in (cache, temporary):
            mount(folder, REMOUNT, b"size=1g")
        judge("liar", LIAR)
    print(json.dumps(seen))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
