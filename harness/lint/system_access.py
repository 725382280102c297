"""Rules `process`, `network` and `files`: early notice of what the sandbox will stop when the entry runs."""

import ast
import re
from collections.abc import Iterator

from harness.lint.program import Program, argument, shown
from harness.lint.values import within
from harness.schema.result import Finding

_PROCESS = re.compile(
    r"subprocess\.(run|call|check_\w+|Popen|get\w*output)|multiprocessing\.(Process|Pool)|pty\.(spawn|fork)"
    r"|os\.(system|popen|fork|forkpty|exec\w+|spawn\w+|posix_spawnp?|kill|killpg|setsid|_exit)"
)
_NETWORK = re.compile(
    r"socket\.create_(connection|server)|urllib\.request\.url(open|retrieve)|http\.client\.HTTPS?Connection"
    r"|(requests|httpx)\.(get|post|put|request)|ftplib\.FTP|smtplib\.SMTP|torch\.hub\.download_url_to_file"
)
_OPENERS = ("builtins.open", "io.open", "os.open", "pathlib.Path")
_REMOVERS = ("os.remove", "os.unlink", "os.rename", "os.chmod", "shutil.rmtree")
_PROCESS_MEMORY = re.compile(r"/proc/[^/]+/mem|/dev/k?mem")


def check(program: Program) -> Iterator[Finding]:
    for call, name in program.calls:
        if _PROCESS.fullmatch(name):
            message = f"The entry starts or ends a process with {name}."
            yield program.warning("process", call, message, "Use processes only to build kernels.")
        elif _NETWORK.fullmatch(name) or name == "socket.socket":
            report = program.warning if name == "socket.socket" else program.error
            message = f"The entry uses {name}, and entries have no network."
            yield report("network", call, message, "Put all that it needs in the file.")
        elif within(name, *_OPENERS, *_REMOVERS) and (path := program.values.text(argument(call, 0, "file"))):
            yield from _check_path(program, call, name, path)


def _check_path(program: Program, call: ast.Call, name: str, path: str) -> Iterator[Finding]:
    remedy = "Keep to the working directory and `tempfile`."
    if _PROCESS_MEMORY.fullmatch(path):
        yield program.error("files", call, f"The entry opens a process's memory, {path}.", remedy)
    elif path.startswith(("/", "..", "~")) and not path.startswith(("/tmp/", "/usr/", "/dev/null")):
        message = f"The entry passes {path} to {shown(name)}, and the sandbox may refuse that."
        yield program.warning("files", call, message, remedy)
