"""An entry: its files, its entry point, and how that is called.

The files are decoded once, so that the text that is checked is the text that runs.
"""

import hashlib
import json
import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, get_args

from harness.core import entry_files, limits
from harness.core.entry_files import BadFolder
from harness.core.errors import UsageError
from harness.core.problem import Problem
from harness.core.text import did_you_mean

MAIN_FILE = "submission.py"
"""The name of the file that holds the entry point, whatever the user called a lone file."""
MAIN_CUDA_FILE = "submission.cu"
SETTINGS_FILE = "entry.toml"
Convention = Literal["data", "arguments", "destination", "model"]
_KEYS = ("entry_point", "convention")
Source = str | Mapping[str, str]
LONE_FILES = {".py": MAIN_FILE, ".cu": MAIN_CUDA_FILE}
"""The name that a single-file entry is given when it runs, by the file's suffix."""
WHERE_TO_START = f"Put it in {MAIN_FILE} or {MAIN_CUDA_FILE} at the top, or name it in {SETTINGS_FILE}."
PASS_THE_FOLDER = f"Pass a folder that holds both, with the entry named {MAIN_FILE}."


@dataclass(frozen=True)
class EntryPoint:
    name: str
    convention: Convention
    """Called as `name(data)`, `name(*data)` or `name(*data, *outputs)`, or built once as a model that is then
    called with `*data`. A C function always takes its outputs."""
    file: str = MAIN_FILE
    pretends_gpu: bool = True
    """Whether, on the CPU, the entry is told that it has a GPU. A package is judged as it will be run."""

    @property
    def settings(self) -> str:
        """The text of SETTINGS_FILE."""
        place = json.dumps(f"{self.file}::{self.name}", ensure_ascii=False)
        return f'entry_point = {place}\nconvention = "{self.convention}"\n'


def _read_settings(files: Mapping[str, str]) -> EntryPoint | None:
    if SETTINGS_FILE not in files:
        return None
    try:
        table = tomllib.loads(files[SETTINGS_FILE])
    except (ValueError, RecursionError) as error:
        raise BadFolder(f"{SETTINGS_FILE} is not TOML: {error}.") from None
    for key in sorted(table.keys() - _KEYS):
        raise BadFolder(f"{SETTINGS_FILE} has the unknown key {key[:60]!a}.{did_you_mean(key[:60], _KEYS)}")
    place = table.get("entry_point")
    file, _, name = place.rpartition("::") if isinstance(place, str) else ("", "", "")
    if not (file.endswith((".py", ".cu")) and name.isidentifier()):
        raise BadFolder(f'{SETTINGS_FILE} must set entry_point to "FILE.py::NAME" or "FILE.cu::NAME".')
    if file not in files:
        raise BadFolder(f"The entry point is in {file[:200]!a}, which is not one of the entry's files.")
    allowed = ("destination",) if file.endswith(".cu") else get_args(Convention)
    convention = table.get("convention", "destination" if file.endswith(".cu") else "arguments")
    if convention not in allowed:
        raise BadFolder(f"In {SETTINGS_FILE}, the convention must be one of: {', '.join(allowed)}.")
    return EntryPoint(name, convention, file)


@dataclass(frozen=True)
class Entry:
    path: str
    """As the user gave it; for messages only."""
    files: dict[str, str]
    """The entry's whole content: `from_files` rebuilds the same entry from these."""
    entry_point: EntryPoint | None = None
    """The entry point that SETTINGS_FILE names. With None, the usual function names are tried."""
    defect: str | None = None
    """Why a single-file entry cannot be used as source text, such as being binary or empty."""
    modules_beside: tuple[str, ...] = ()
    """For messages only: the modules in a lone file's folder that its imports name."""

    @property
    def main_file(self) -> str:
        if self.entry_point:
            return self.entry_point.file
        return MAIN_CUDA_FILE if MAIN_CUDA_FILE in self.files and MAIN_FILE not in self.files else MAIN_FILE

    @property
    def source(self) -> str:
        return self.files.get(self.main_file, "")

    @property
    def is_folder(self) -> bool:
        return len(self.files) > 1

    @property
    def is_plain_cuda(self) -> bool:
        """Whether the entry point is a C function in a .cu file."""
        return self.main_file.endswith(".cu")

    @property
    def default_name(self) -> str:
        return Path(os.path.abspath(self.path)).name if os.path.isdir(self.path) else Path(self.path).stem

    @property
    def sha256(self) -> str:
        return hash_of(self.files)

    def entry_points(self, problem: Problem) -> tuple[EntryPoint, ...]:
        """The candidate entry points. The first one that the main file defines is called."""
        if self.entry_point:
            return (self.entry_point,)
        if self.is_plain_cuda:
            names = ("custom_kernel", problem.plain_name)
            return tuple(EntryPoint(name, "destination", MAIN_CUDA_FILE) for name in names)
        usual = (EntryPoint("custom_kernel", "data"), EntryPoint("ModelNew", "model"))
        others = filter(None, (problem.entry_function, problem.plain_name))
        return *usual[:: -1 if problem.is_model else 1], *(EntryPoint(name, "arguments") for name in others)

    @classmethod
    def read(cls, path: str | Path) -> "Entry":
        """A Python file, a .cu file or a folder."""
        if not os.path.isdir(path):
            raw = entry_files.read_file(path, limits.SOURCE_BYTES)
            entry = cls.from_bytes(raw, str(path), LONE_FILES.get(Path(path).suffix, MAIN_FILE))
            return replace(entry, modules_beside=_modules_beside(Path(path), entry.source))
        # Checked first, so that a user who names the wrong folder is told so, and not that it is too large.
        if not has_entry_file(path):
            raise BadFolder(f"'{path}' is a folder with no entry point. {WHERE_TO_START}")
        try:
            return cls.from_files(entry_files.read_folder(Path(path)), str(path))
        except BadFolder as error:
            raise BadFolder(f"The folder '{path}' cannot be an entry. {error}") from None

    @classmethod
    def from_files(
        cls, files: Mapping[str, str | bytes], path: str = "submission", entry_point: EntryPoint | None = None
    ) -> "Entry":
        """Names are relative paths with slashes. Raises BadFolder for what a folder may not hold."""
        if entry_point:
            files = {**files, SETTINGS_FILE: entry_point.settings}
        names = entry_files.checked_names(files)
        if len(names) == 1 and (name := names[0]) in LONE_FILES.values():
            lone = files[name]
            return (
                cls.from_text(lone, path, name) if isinstance(lone, str) else cls.from_bytes(lone, path, name)
            )
        entry_files.require_small({name: _size_in_bytes(files[name]) for name in names})
        texts = {name: entry_files.text_of(name, files[name]) for name in names}
        # Decoding can make the files larger, and the stored text must pass this limit when it is read back.
        entry_files.require_small({name: _size_in_bytes(text) for name, text in texts.items()})
        entry = cls(path, texts, _read_settings(texts))
        if entry.main_file not in texts:
            raise BadFolder(f"The entry's files hold no entry point. {WHERE_TO_START}")
        return entry

    @classmethod
    def from_bytes(cls, raw: bytes, path: str = MAIN_FILE, name: str = MAIN_FILE) -> "Entry":
        if len(raw) > limits.SOURCE_BYTES:
            return cls(
                path, {}, defect=f"The file is larger than the limit of {limits.SOURCE_BYTES >> 20} MiB."
            )
        try:
            return cls.from_text(entry_files.decoded(name, raw), path, name)
        except (UnicodeError, LookupError):
            defect = f"The file is binary, or not UTF-8. Save it as UTF-8 {_language_of(name)} source."
            return cls(path, {}, defect=defect)

    @classmethod
    def from_text(cls, source: str, path: str = MAIN_FILE, name: str = MAIN_FILE) -> "Entry":
        """`name` is one of LONE_FILES."""
        try:
            raw = source.encode()
        except UnicodeError:
            return cls(path, {}, defect="The source is not valid Unicode text.")
        if len(raw) > limits.SOURCE_BYTES:
            defect = f"The source is larger than the limit of {limits.SOURCE_BYTES >> 20} MiB."
        elif "\0" in source:
            defect = f"The file is binary, not {_language_of(name)} source."
        elif not (source := entry_files.normalised(name, source)).strip():
            defect = "The file is empty."
        else:
            return cls(path, {name: source})
        return cls(path, {}, defect=defect)


def entry_of_source(source: object) -> Entry:
    if isinstance(source, str):
        return Entry.from_text(source)
    if isinstance(source, Mapping) and all(isinstance(it, str) for pair in source.items() for it in pair):
        return Entry.from_files(source, MAIN_FILE)
    raise UsageError(f"source must be a str, or a dict of file names to str, not {type(source).__name__}.")


def has_entry_file(folder: str | Path) -> bool:
    return any(os.path.lexists(os.path.join(folder, name)) for name in (*LONE_FILES.values(), SETTINGS_FILE))


def hash_of(files: Mapping[str, str]) -> str:
    """A single Python file is hashed as plain text, to match the hashes in older records."""
    if files.keys() <= {MAIN_FILE}:
        return hashlib.sha256(files.get(MAIN_FILE, "").encode()).hexdigest()
    # Source text never contains a NUL, so this cannot collide with the hash of a single file.
    return hashlib.sha256(b"\0" + json.dumps(dict(files), sort_keys=True).encode()).hexdigest()


def _modules_beside(path: Path, source: str) -> tuple[str, ...]:
    imports = re.findall(r"^[ \t]*(?:from|import)[ \t].*", source, re.MULTILINE)
    names = sorted(set(re.findall(r"\w+", " ".join(imports))) - {path.stem})
    return tuple(
        it
        for it in names
        if any(os.path.isfile(path.parent / f"{it}{end}") for end in (".py", "/__init__.py"))
    )


def _language_of(name: str) -> str:
    return "Python" if name == MAIN_FILE else "CUDA"


def _size_in_bytes(contents: str | bytes) -> int:
    return len(contents.encode(errors="replace") if isinstance(contents, str) else contents)
