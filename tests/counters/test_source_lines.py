import importlib.metadata
from pathlib import Path

import pytest

from harness.builds.quick.cpp_text import without_comments
from harness.core.source_lines import entrants_line

SLOW = Path(__file__).parents[1] / "entries/slow"
HEADERS = "#include <torch/types.h>\n#include <cuda.h>\n#include <cuda_runtime.h>\n"
GENERATED = """\
@triton.jit
def _helion_scale(x, out):
    # src[rows.py:12]: for rows in hl.tile(x.size(0)):
    # src[rows.py:13]:     values = x[rows, :]
    # src[rows.py:12-15]: ...
    for offset in tl.range(0, 64, 2):
        # src[rows.py:13]: values = x[rows, :]
        indices = offset + tl.arange(0, 2)
        values = tl.load(x + indices)
"""


def test_an_own_file_is_known_by_the_end_of_its_path():
    files = {"submission.py": "a\n", "norm.cu": "b\n", "ops/norm.cu": "\ufeffc\r\nd\r\n"}
    assert entrants_line(files, "/gone/submission.py", "", 1) == ("submission.py", 1)
    assert entrants_line(files, "/gone/x/../ops/norm.cu", "c\nd\n", 2) == ("ops/norm.cu", 2)
    assert entrants_line(files, "/gone/my_submission.py", "", 1) is None


@pytest.mark.parametrize("line", [-1, 0, 99])
def test_a_line_outside_the_file_has_no_place(line):
    files = {"submission.py": GENERATED, "rows.py": ""}
    assert entrants_line(files, "/gone/submission.py", "", line) is None
    assert entrants_line(files, "/cache/abc.py", GENERATED, line) is None


def test_helions_comments_lead_back_to_the_statement():
    files = {"submission.py": "", "ops/rows.py": "\n" * 20}
    assert entrants_line(files, "/cache/abc.py", GENERATED, 9) == ("ops/rows.py", 13)
    assert entrants_line(files, "/cache/abc.py", GENERATED, 6) == ("ops/rows.py", 12)


@pytest.mark.parametrize("as_built", [str, without_comments], ids=["plain", "quick"])
def test_each_line_of_cuda_in_a_string_is_found_though_some_are_written_twice(as_built):
    entry = (SLOW / "bank_conflicts.py").read_text()
    before, source, _ = entry.partition(entry.split('"""')[3])
    compiled, shift = as_built(HEADERS + source), before.count("\n") - HEADERS.count("\n")
    for line, text in enumerate(compiled.split("\n")[3:], start=4):
        if text:
            found = entrants_line({"submission.py": entry}, "/gone/cuda.cu", compiled, line)
            assert found == ("submission.py", line + shift), text


def test_a_line_that_an_f_string_fills_in_is_found_by_its_neighbours():
    written = "__global__ void twice(float* x) {{\n  x[threadIdx.x] *= {FACTOR};\n  __syncthreads();\n}}\n"
    files = {"submission.py": f'SOURCE = f"""\n{written}"""'}
    assert entrants_line(files, "cuda.cu", HEADERS + written.format(FACTOR=2), 5) == ("submission.py", 3)


def test_no_line_of_a_library_is_taken_for_the_entrants():
    library = importlib.metadata.distribution("triton").locate_file("triton/language/standard.py")
    text = library.read_text()
    files = {"submission.py": (SLOW / "read_twice.py").read_text(), "standard.py": "@jit\nreturn a + b\n"}
    lines = range(1, text.count("\n"))
    assert not any(entrants_line(files, str(library), text, line) for line in lines)
