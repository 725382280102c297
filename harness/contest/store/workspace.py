"""The workspace on disk: stored entries, and one file for each record."""

import contextlib
import os
import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness.contest.store import entry_forms
from harness.contest.store.names import name_of_part, path_part, require_unlike, slug
from harness.contest.store.record import Record, record_bytes
from harness.core.entry import Entry
from harness.core.errors import HarnessError, UsageError
from harness.core.result import Result
from harness.core.text import caseless
from harness.host.atomic_file import write_atomically


@dataclass(frozen=True)
class StoredEntry:
    problem: str
    author: str
    name: str
    path: Path


@dataclass(frozen=True)
class Store:
    root: Path

    def source_path(self, problem: str, author: str, name: str, entry: Entry | None = None) -> Path:
        """Where the entry is stored. If `entry` is not given, it is assumed to be one Python file."""
        folder = self.root / "submissions" / path_part(problem) / path_part(author)
        return folder / entry_forms.stored_name(name, entry)

    def problem_names(self) -> list[str]:
        """The name of every problem that has a folder of entries or of records."""
        folders = (*children(self.root / "submissions"), *children(self.root / "leaderboard"))
        return sorted({name_of_part(it.name) for it in folders if os.path.isdir(it) and it.name[0] != "."})

    def entries(self, problem: str) -> list[StoredEntry]:
        return [StoredEntry(problem, *key, Path(path)) for key, path in self.source_files(problem).items()]

    def source_files(self, problem: str, author: str | None = None) -> dict[tuple[str, str], str]:
        """Each entry's path, by author and name. Thousands of Path objects would be slow, so they are str."""
        # If two entries share a name, the later in sorted order wins, which is the Python file.
        return {
            (name_of_part(folder.name), name): item.path
            for folder in children(self.root / "submissions" / path_part(problem))
            if author in (None, name_of_part(folder.name))
            for item in children(folder.path)
            if (name := entry_forms.entry_name(item.path)) is not None
        }

    def authors(self) -> set[str]:
        """The authors who have a folder of entries for any problem."""
        folders = (it for problem in children(self.root / "submissions") for it in children(problem.path))
        return {name_of_part(it.name) for it in folders if os.path.isdir(it)}

    def place_for(self, problem: str, author: str, name: str) -> Path:
        """Where the entry is or will be stored. Refuses a new name that could be taken for a stored one."""
        # A file that was added by hand need not spell its name as `source_path` does.
        own = self.source_files(problem, author)
        if existing := own.get((author, name)):
            return Path(existing)
        path = self.source_path(problem, author, name)
        # Compare with the authors of every problem, since standings add up points across problems.
        if not own and author not in (authors := self.authors()):
            require_unlike(author, authors, "author")
        own_names = [it for _, it in own]
        require_unlike(name, own_names, "entry's name")
        _require_other_case("entry's name", name, own_names)
        for what, part in (("problem", path.parent.parent), ("author", path.parent)):
            _require_other_case(
                what, name_of_part(part.name), [name_of_part(it.name) for it in children(part.parent)]
            )
        return path

    def replace_source(self, problem: str, author: str, name: str, entry: Entry) -> tuple[Path, Path | None]:
        """Store the entry. Returns its path, and the path of the backup of any source that it replaced."""
        with self._locked():
            old = self.place_for(problem, author, name)
            if entry_forms.holds(old, entry):
                return old, None
            new = old.with_name(entry_forms.stored_name(name, entry))
            # A file that was added by hand keeps its spelling.
            if old.is_file() and not entry.is_folder and old.suffix == new.suffix:
                new = old
            archive = self.private_folder() / "replaced" / old.parent.relative_to(self.root / "submissions")
            return new, entry_forms.replace(old, new, entry, archive)

    def save_record(
        self, result: Result, author: str, name: str, entry: Entry, unique: str | None = None, **fields: Any
    ) -> Path:
        """Writes a file with a unique name, so that concurrent writers and pull requests never conflict.

        Saving a result again with the same `unique` writes the same file. `fields` are more of a Record's.
        """
        stored = self.source_path(result.problem, author, name, entry).relative_to(self.root).as_posix()
        record = Record(
            **vars(replace(result, submission=stored, log="", counters=None)),
            author=author,
            name=name,
            **fields,
            source=entry.source,
            source_name=entry.main_file,
            other_files={file: text for file, text in entry.files.items() if file != entry.main_file},
        )
        moment = re.sub(r"[-:]|\.\d+", "", record.created_at)
        folder = self.root / "leaderboard" / path_part(record.problem) / slug(record.environment.device)
        path = folder / f"{slug(author)}.{slug(name)}.{moment}.{slug(unique or secrets.token_hex(4))}.json"
        write_atomically(path, record_bytes(record))
        return path

    def private_folder(self) -> Path:
        """Git ignores it."""
        if not (ignore := self.root / ".kh" / ".gitignore").exists():
            write_atomically(ignore, "*\n")
        return ignore.parent

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        # Imported here: it is slow to load, and showing the table never needs it.
        import filelock

        try:
            with filelock.FileLock(self.private_folder() / "store.lock"):
                yield
        except OSError as error:
            raise HarnessError(f"Cannot store the entry: {error}.") from None


def children(folder: str | Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as found:
            return sorted(found, key=lambda item: item.name)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise HarnessError(f"Cannot list {folder}: {error.strerror}.") from None


def _require_other_case(what: str, name: str, stored: list[str]) -> None:
    twins = [it for it in stored if caseless(it) == caseless(name)]
    if twins and name not in stored:
        raise UsageError(
            f"The {what} differs only by case from the stored '{twins[0]}', and on macOS or Windows one "
            "would overwrite the other. Use that spelling, or another name."
        )
