"""A kernel's PTX and SASS, from the files that nvcc keeps."""

import functools
import re
import subprocess
import tempfile
from collections.abc import Mapping

from harness.core.compilation import Code
from harness.core.feedback import without_paths

_PTX_FUNCTION = re.compile(r"^(?=(?:\.\w+ +)?\.(?:entry|func)\b)", re.MULTILINE)
_PTX_KERNEL = re.compile(r"(?:\.\w+ +)?\.entry +([^\s(]+)")
_SASS_SECTION = re.compile(r"^(?=//-+ \.)", re.MULTILINE)


def code_of(symbol: str, arch: str, files: Mapping[str, bytes]) -> Code:
    """A file holds all the kernels of one source for one architecture. The other kernels are cut out."""
    ptx, sass = [], []
    for name, contents in files.items():
        if symbol.encode() not in contents:
            continue
        if name.endswith(".ptx"):
            parts = _PTX_FUNCTION.split(without_paths(contents.decode(errors="replace")))
            ptx.append(
                "".join(it for it in parts if not (found := _PTX_KERNEL.match(it)) or found[1] == symbol)
            )
        else:
            header, *sections = _SASS_SECTION.split(disassembled(contents))
            sass.append(
                header + "".join(it for it in sections if f" .text.{symbol} " in it.partition("\n")[0])
            )
    target = re.compile(rf"\.target\s+sm_{arch}(?!\d)")
    return Code(*(next(filter(target.search, texts), "".join(texts[:1])) for texts in (ptx, sass)))


@functools.cache
def disassembled(cubin: bytes) -> str:
    """Triton's wheel has an nvdisasm, which a CUDA toolkit may lack. Its complaint stands in for the SASS."""
    import triton

    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [triton.knobs.nvidia.nvdisasm.path, "--print-code", "--print-line-info", file.name]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    return without_paths(done.stderr if done.returncode else done.stdout)
