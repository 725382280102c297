"""An entry is stored as NAME.py, NAME.cu or the folder NAME. This recognises and writes each form."""

import hashlib
import os
import secrets
import shutil
from pathlib import Path

from harness.contest.store.names import name_of_part, path_part
from harness.core.entry import LONE_FILES, Entry, has_entry_file
from harness.core.errors import HarnessError, UsageError
from harness.host.atomic_file import write_atomically


def stored_name(name: str, entry: Entry | None = None) -> str:
    """The last part of the entry's path."""
    if entry and entry.is_folder:
        return folder_name(name)
    return path_part(name) + (".cu" if entry and entry.is_plain_cuda else ".py")


def folder_name(name: str) -> str:
    """Escapes a suffix such as .py, so that the folder is not mistaken for another entry's file."""
    part = path_part(name)
    return f"{part[:-3]}%2E{part[-2:]}" if part[-3:] in (*LONE_FILES, ".md") else part


def entry_name(path: str) -> str | None:
    """The name of the entry that lies at this place in an author's folder, if one does."""
    part = os.path.basename(path)
    if part[-3:] in LONE_FILES:
        return None if part.startswith(".") and part.endswith(".cu") else name_of_part(part[:-3])
    return name_of_part(part) if not part.startswith(".") and has_entry_file(path) else None


def holds(path: Path, entry: Entry) -> bool:
    try:
        return Entry.read(path).files == entry.files
    except UsageError:
        return False


def replace(old: Path, new: Path, entry: Entry, archive: Path) -> Path | None:
    """Store the entry, and return where in `archive` the old one was copied. A crash loses neither."""
    if not entry.is_folder:
        kept = _copy_of(old, archive)
        write_atomically(new, entry.source)
        if old != new:
            _remove(old)
        return kept
    partial = new.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        for file, text in entry.files.items():
            write_atomically(partial / file, text)
        if new != old and os.path.lexists(new):
            raise HarnessError(f"Cannot write {new}: something that is no entry has that name.")
        kept = _copy_of(old, archive)
        if new == old:
            _remove(old)
        partial.rename(new)
        if new != old:
            _remove(old)
        return kept
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _copy_of(path: Path, archive: Path) -> Path | None:
    if path.is_dir():
        kept = archive / f"{path.name}.{secrets.token_hex(5)}"
        return Path(shutil.copytree(path, kept, symlinks=True))
    if not path.is_file():
        return None
    earlier = path.read_bytes()
    kept = archive / f"{path.stem}.{hashlib.sha256(earlier).hexdigest()[:10]}{path.suffix}"
    write_atomically(kept, earlier)
    return kept


def _remove(path: Path) -> None:
    """A folder is first renamed to a hidden name, so that a half-deleted one is never read as an entry."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path.rename(path.with_name(f".{secrets.token_hex(8)}.partial")))
    else:
        path.unlink(missing_ok=True)
