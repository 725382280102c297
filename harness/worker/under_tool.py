"""The sandboxed process that runs a worker under Nsight Compute or compute-sanitizer, and reads the report.

The entry could have written that report, so it is read here and not by the judge.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from harness.core import limits
from harness.core.counters import Counters
from harness.core.gpu_tools import CASE_RANGE, LeaveTool, ReadReport, ToolReport, UseTool
from harness.core.messages import Done, Raised, Ready
from harness.sandbox.requests import Startup
from harness.sandbox.spawner import boot_command
from harness.worker.own_kernels import name_parts
from harness.worker.sanitizer_reader import read_hazards

STATE_FILE, STARTED, LEFT = ".tool.state", "started", "left"
"""The worker writes its state there. The tool's exit status does not tell a crash from an orderly end."""
_LOG, _NCU_REPORT, _XML_REPORT = ".tool.log", ".tool.ncu-rep", ".tool.xml"
# A kernel is replayed for each group of counters, so these are only what the advice needs.
_SECTIONS = ("ComputeWorkloadAnalysis", "MemoryWorkloadAnalysis", "SourceCounters")
_METRICS = (
    *("dram__bytes_read.sum", "dram__bytes_write.sum", "lts__t_sectors_srcunit_tex.sum"),
    "sm__sass_thread_inst_executed_op_ffma_pred_on.sum.peak_sustained",
)
# A crash while Python exits does no harm, and the state file tells of any other.
_COMPLAINT = re.compile(
    r"^(?:==ERROR==|=+ Internal Sanitizer Error:) (?!The application returned)(.*)", re.MULTILINE
)


def serve(startup: Startup) -> None:
    channel = startup.channel
    channel.send(Ready(startup.protections_off, startup.supervisor_pid))
    use = channel.receive(UseTool)
    flags = _ncu_flags() if use.tool == "ncu" else _sanitizer_flags(use)
    worker = boot_command("harness.worker.tool_worker", use.tool, *use.imports)
    # The worker takes over the channel. Standard input is the one descriptor that every tool passes on.
    done = subprocess.run([use.program, "--log-file", _LOG, *flags, *worker], stdin=channel.fileno())
    complaint = " ".join(dict.fromkeys(_COMPLAINT.findall(_text_of(_LOG))))[: limits.TEXT_CHARS]
    if (state := _text_of(STATE_FILE)) == STARTED:
        # torch aborts at its first cudaFree after a kernel's fault, and the report then matters most.
        summary = f"the process ended with status {done.returncode}. {complaint}"
        channel.send(Raised("runtime", (), summary, ""))
        channel.receive(LeaveTool)
        channel.send(Done())
    elif state != LEFT:
        print(complaint, file=sys.stderr)
        os._exit(abs(done.returncode))
    asked = channel.receive(ReadReport)
    if use.tool != "ncu":
        hazards = read_hazards(_text_of(_XML_REPORT), asked.files, use.kernels)
        channel.send(ToolReport(hazards, complaint=complaint))
    elif complaint or not Path(_NCU_REPORT).exists():
        channel.send(ToolReport(complaint=complaint or "it saw no kernel."))
    else:
        channel.send(ToolReport(counters=_counters(Path(_NCU_REPORT), asked)))


def _text_of(file: str) -> str:
    return Path(file).read_text("utf-8", errors="replace") if Path(file).exists() else ""


def _ncu_flags() -> list[str]:
    return [
        *("--set=basic", *(f"--section={it}" for it in _SECTIONS), f"--metrics={','.join(_METRICS)}"),
        *("--clock-control=none", f"--export={_NCU_REPORT}"),
        *("--nvtx", f"--nvtx-include=regex:{CASE_RANGE}.*"),
        # An extension was built in a folder that is gone, but its sources have been written here too.
        *("--import-source=yes", f"--source-folders={Path.cwd()}"),
    ]


def _sanitizer_flags(use: UseTool) -> list[str]:
    own = [f"--kernel-name=kns={name_parts(name)[-1]}" for name in use.kernels]
    for_the_check = {
        # Without padding, an access past one tensor may land in the next.
        "memcheck": [*own, "--padding=4096"],
        # It crashes on a cuBLAS kernel that it was told to leave out.
        "racecheck": [] if use.calls_a_library else own,
        "synccheck": own,
        # It must watch every kernel, to know what has been written.
        "initcheck": ["--check-api-memory-access=no"],
    }
    return [
        *(f"--tool={use.tool}", "--xml", f"--save={_XML_REPORT}", "--report-api-errors=no"),
        *("--strip-paths=no", "--show-backtrace=device", "--launch-timeout=0", *for_the_check[use.tool]),
    ]


def _counters(report: Path, asked: ReadReport) -> Counters:
    # NVIDIA's library is slow to load, and the sanitizer has no need of it.
    from harness.worker.ncu_reader import read_report

    fits = report.stat().st_size <= limits.NCU_REPORT_BYTES
    return Counters(read_report(report, asked.labels, asked.files), report.read_bytes() if fits else b"")
