"""Reading and writing an entry's files: which are taken, what is refused, and how their bytes become text."""

import contextlib
import importlib.util
import os
import re
import stat
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from harness.core import limits
from harness.core.errors import UsageError
from harness.core.text import caseless, decode_text, printable

_LONGEST_NAME_BYTES = 200
_CODING_COMMENT = re.compile(r"\A((?:[ \t\f]*(?:#.*)?\n)??[ \t\f]*#.*?coding[:=][ \t]*)[-\w.]+")


class BadFolder(UsageError):
    """A folder that is not a valid entry. Unlike a missing path, this counts as the entry's fault."""


def is_left_out(name: str) -> bool:
    """Hidden files and `__pycache__`, left by editors, git and Python, are not part of an entry."""
    return any(part == "__pycache__" or part.startswith(".") for part in name.split("/"))


def checked_names(names: Collection[str]) -> list[str]:
    """The sorted names of the entry's files. Raises BadFolder for one that is unsafe on some file system."""
    for name in names:
        parts = name.split("/")
        if name.startswith("/") or ".." in parts or name[1:2] == ":":
            raise BadFolder(f"The path {name[:200]!a} leaves the entry's folder.")
        if printable(name) != name or {"", "."} & set(parts) or {"\\", "\n", "\t"} & set(name):
            raise BadFolder(f"{name[:200]!a} is not a plain path such as 'kernels/norm.py'.")
        if len(name.encode()) > _LONGEST_NAME_BYTES:
            raise BadFolder(f"The path '{name[:60]}...' is longer than {_LONGEST_NAME_BYTES} bytes.")
    kept = sorted(name for name in names if not is_left_out(name))
    if len(kept) > limits.ENTRY_FILES:
        raise _too_many()
    _require_distinct(kept)
    return kept


def require_small(sizes: dict[str, int]) -> None:
    if sum(sizes.values()) > limits.SOURCE_BYTES:
        raise BadFolder(
            f"The files are larger than the limit of {limits.SOURCE_BYTES >> 20} MiB in all. "
            f"The largest is '{max(sizes, key=sizes.__getitem__)}'."
        )


def listing(folder: Path) -> dict[str, os.stat_result]:
    """Each file below the folder, by its name in the entry. No link is followed."""
    found: dict[str, os.stat_result] = {}
    for visited, (name, status) in enumerate(_walk(folder)):
        if stat.S_ISLNK(status.st_mode):
            raise BadFolder(f"{name!a} is a link. Put a copy of what it points to in its place.")
        if stat.S_ISREG(status.st_mode):
            found[name] = status
        elif not stat.S_ISDIR(status.st_mode):
            raise BadFolder(f"{name!a} is not an ordinary file.")
        # Folders are counted too, so that a huge tree is refused without walking all of it.
        if len(found) > limits.ENTRY_FILES or visited > 4 * limits.ENTRY_FILES:
            raise _too_many()
    return found


def read_file(path: str | Path, most_bytes: int) -> bytes:
    """Reads one byte more than `most_bytes` at most, so that the caller can tell a file that is too large."""
    with _reading(path), open(path, "rb") as file:
        return file.read(most_bytes + 1)


def read_folder(folder: Path) -> dict[str, bytes]:
    with _reading(folder):
        sizes = {name: status.st_size for name, status in listing(folder).items()}
        names = checked_names(sizes)
        require_small(sizes)
        return {name: (folder / name).read_bytes() for name in names}


def write_files(folder: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def text_of(name: str, contents: str | bytes) -> str:
    with contextlib.suppress(UnicodeError, LookupError):
        text = normalised(name, contents if isinstance(contents, str) else decoded(name, contents))
        if "\0" not in text:
            return text
    raise BadFolder(f"'{name}' is binary, or not UTF-8. An entry holds only text files.")


def normalised(name: str, text: str) -> str:
    text = decode_text(text.encode())
    # The text is stored as UTF-8. A comment that declared another encoding would make Python misread it.
    return _CODING_COMMENT.sub(r"\1utf-8", text, count=1) if name.endswith(".py") else text


def decoded(name: str, raw: bytes) -> str:
    if name.endswith(".py"):
        # Python refuses UTF-16 and a misspelt coding comment, but stored entries may have either.
        with contextlib.suppress(SyntaxError):
            # The space keeps a final carriage return, which would be dropped and so change the hash.
            return importlib.util.decode_source(raw + b" ")[:-1]
    return decode_text(raw)


@contextlib.contextmanager
def _reading(path: str | Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise UsageError(f"There is no file '{printable(str(path))}'.") from None
    except (OSError, ValueError) as error:
        unreadable = printable(str(getattr(error, "filename", None) or path))
        raise UsageError(f"Cannot read '{unreadable}': {getattr(error, 'strerror', error)}.") from None


def _walk(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    pending = [""]
    while pending:
        prefix = pending.pop()
        for name in sorted(os.listdir(folder / prefix)):
            if not is_left_out(name):
                status = os.lstat(folder / prefix / name)
                pending += [f"{prefix}{name}/"] if stat.S_ISDIR(status.st_mode) else []
                yield prefix + name, status


def _require_distinct(names: list[str]) -> None:
    """A workspace is also checked out on macOS and Windows, whose file names ignore case."""
    seen: dict[str, str] = {}
    for name in names:
        folders = [name[: end + 1] for end, character in enumerate(name) if character == "/"]
        for path in (*folders, name):
            first = seen.setdefault(caseless(path.rstrip("/")), path)
            if first != path:
                raise BadFolder(f"'{first}' and '{path}' cannot both be in one folder. Rename one.")


def _too_many() -> BadFolder:
    return BadFolder(f"It holds more than the limit of {limits.ENTRY_FILES} files.")
