"""Inputs that lie in safetensors files, which hold the length of a JSON header, that header, and the bytes.

The safetensors package is not used: describing a problem needs each tensor's place, and must not load torch.
"""

import functools
import hashlib
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from harness.core.errors import ProblemError, UnsupportedError, os_errors_as
from harness.formats.sol.definition import Definition, Size, sizes_of
from harness.formats.sol.json_files import checked, parsed, quoted
from harness.formats.sol.workloads import Workload

FOLDER_VARIABLE = "FLASHINFER_TRACE_DIR"
# From data/benchmark/SUBSET/NAME, where SOL-ExecBench's script puts a problem, to the top of its clone.
_LEVELS_UP = 4
_LFS_POINTER = b"version https://git-lfs"
_LARGEST_HEADER_BYTES = 100 << 20
_DTYPES = {
    "F64": ("float64", 8),
    "F32": ("float32", 4),
    "F16": ("float16", 2),
    "BF16": ("bfloat16", 2),
    "F8_E4M3": ("float8_e4m3fn", 1),
    "F8_E5M2": ("float8_e5m2", 1),
    "F4": ("float4_e2m1fn_x2", 1),
    "I64": ("int64", 8),
    "I32": ("int32", 4),
    "I16": ("int16", 2),
    "I8": ("int8", 1),
    "BOOL": ("bool", 1),
}


class MissingData(Exception):
    """Its text completes the sentence "The problem ..."."""


@dataclass(frozen=True)
class Header:
    dtype: str
    shape: tuple[Size, ...]
    data_offsets: tuple[Size, Size]


@dataclass(frozen=True)
class StoredTensor:
    """Where a tensor is in its file. The bytes stay there, as they may be too large to put in a Problem."""

    path: str
    start: int
    size_bytes: int
    sha256: str

    def read(self) -> bytes:
        failure = f"The judge cannot read the data file {self.path}"
        with os_errors_as(UnsupportedError, failure), open(self.path, "rb") as file:
            file.seek(self.start)
            contents = file.read(self.size_bytes)
        if hashlib.sha256(contents).hexdigest() != self.sha256:
            raise ProblemError(f"The data file {self.path} is not the one with which the problem was read.")
        return contents


def stored_inputs(
    definition: Definition, workloads: list[Workload], folder: Path
) -> list[dict[str, StoredTensor]]:
    """Each workload's inputs from data files, by name. A tensor is hashed once, however many use it."""
    locate = functools.cache(_locate)
    found: list[dict[str, StoredTensor]] = [{} for _ in workloads]
    for workload, stored in zip(workloads, found, strict=True):
        for name, tensor in definition.inputs.items():
            if (spec := workload.input(name)).type == "safetensors":
                path = _find(spec.path or "", folder)
                shape = tensor.shape_in(sizes_of(definition.axes, workload.axes))
                stored[name] = locate(path, spec.tensor_key or "", tensor.torch_dtype, shape)
    return found


def _find(name: str, folder: Path) -> Path:
    """Find a data file. As in SOL-ExecBench, leading folders of `name` are dropped until a file matches."""
    parts = Path(name).parts
    tails = [Path(*parts[start:]) for start in range(len(parts))]
    roots = [folder, *map(Path, filter(None, [os.environ.get(FOLDER_VARIABLE)]))]
    places = [root / tail for root in roots for tail in tails]
    places += [above / name for above in folder.resolve().parents[:_LEVELS_UP]]
    if found := next(filter(os.path.isfile, places), None):
        return found.resolve()
    raise MissingData(
        f"needs the data file {quoted(name)}, which is missing. Put it below the problem's folder, "
        f"or set {FOLDER_VARIABLE} to a folder that holds it"
    )


def _locate(path: Path, key: str, dtype: str, shape: tuple[int, ...]) -> StoredTensor:
    with os_errors_as(ProblemError, f"Cannot read {path}"), open(path, "rb") as file:
        headers = _read_headers(file, path)
        if not isinstance(headers, dict) or key not in headers:
            raise ProblemError(f"{path} holds no tensor {quoted(key)}.")
        offset, size_bytes = _place_of(headers[key], f"{quoted(key)} in {path}", dtype, shape)
        start = file.tell() + offset
        if start + size_bytes > path.stat().st_size:
            raise ProblemError(f"{path} ends in the middle of {quoted(key)}. Download it again.")
        file.seek(start)
        return StoredTensor(str(path), start, size_bytes, hashlib.sha256(file.read(size_bytes)).hexdigest())


def _read_headers(file: BinaryIO, path: Path) -> object:
    """Leaves the file at the first of the tensors' bytes."""
    if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
        raise MissingData(f"needs the data file {path}, which is only a pointer. Run `git lfs pull`")
    file.seek(0)
    length = int.from_bytes(file.read(8), "little")
    if not 0 < length <= _LARGEST_HEADER_BYTES:
        raise ProblemError(f"{path} is not a safetensors file.")
    return parsed(file.read(length).decode(errors="replace"), f"The header of {path}")


def _place_of(values: object, place: str, dtype: str, shape: tuple[int, ...]) -> tuple[int, int]:
    header = checked(Header, values, place)
    stored, itemsize = _DTYPES.get(header.dtype, (quoted(header.dtype), 0))
    # The file counts 4-bit values, and torch counts pairs of them.
    pairs = header.dtype == "F4" and header.shape
    sizes = (*header.shape[:-1], header.shape[-1] // 2) if pairs else header.shape
    if (stored, sizes) != (dtype, shape):
        raise ProblemError(f"{place} is {stored}{list(sizes)}, but the workload needs {dtype}{list(shape)}.")
    start, end = header.data_offsets
    if end - start != math.prod(shape) * itemsize:
        raise ProblemError(f"{place} has {end - start} bytes, which does not suit its shape.")
    return start, end - start
