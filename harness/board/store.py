"""The workspace on disk: stored entries, and one file for each record."""

import json
import re
import secrets
from dataclasses import dataclass
from pathlib import Path

from harness.board.names import name_of_part, path_part, slug
from harness.model.atomic_file import write_atomically
from harness.model.codec import decode, encode
from harness.model.record import Record
from harness.model.result import SCHEMA, Result
from harness.model.submission import Submission

_NUMBER_LIST = re.compile(r"\[\n(?: +[-+.\de]+,?\n)+ +\]")


@dataclass(frozen=True)
class StoredEntry:
    problem: str
    author: str
    name: str
    path: Path


@dataclass(frozen=True)
class Skipped:
    path: Path
    reason: str


@dataclass(frozen=True)
class Store:
    root: Path

    def source_path(self, problem: str, author: str, name: str) -> Path:
        return self.root / "submissions" / path_part(problem) / path_part(author) / f"{path_part(name)}.py"

    def entries(self, problem: str) -> list[StoredEntry]:
        paths = sorted((self.root / "submissions" / path_part(problem)).glob("*/*.py"))
        return [
            StoredEntry(problem, name_of_part(path.parent.name), name_of_part(path.stem), path)
            for path in paths
        ]

    def save_source(self, problem: str, author: str, name: str, submission: Submission) -> Path:
        path = self.source_path(problem, author, name)
        write_atomically(path, submission.source)
        return path

    def save_record(self, result: Result, author: str, name: str, submission: Submission) -> Path:
        """Under a name of its own, so that no two writers, or pull requests, ever meet."""
        stored = self.source_path(result.problem, author, name).relative_to(self.root).as_posix()
        fields = {**vars(result), "submission": stored, "log": ""}
        record = Record(**fields, author=author, name=name, source=submission.source)
        moment = re.sub(r"[-:]|\.\d+", "", record.created_at)
        folder = self.root / "leaderboard" / path_part(record.problem) / slug(record.environment.device)
        path = folder / f"{slug(author)}.{slug(name)}.{moment}.{secrets.token_hex(4)}.json"
        write_atomically(path, _record_text(record))
        return path

    def records(self, problem: str | None = None) -> tuple[list[Record], list[Skipped]]:
        """A file that cannot be read is skipped, and left where it is."""
        folder = self.root / "leaderboard"
        paths = (folder / path_part(problem)).glob("*/*.json") if problem else folder.glob("*/*/*.json")
        records, skipped = [], []
        for path in sorted(paths):
            try:
                records.append(read_record(path))
            except (OSError, ValueError, RecursionError) as error:
                skipped.append(Skipped(path, str(error)))
        return records, skipped


def read_record(path: Path) -> Record:
    fields = json.loads(path.read_bytes())
    schema = fields.get("schema") if isinstance(fields, dict) else None
    if schema != SCHEMA:
        raise ValueError(f"its format version is {schema}, and this kernel-harness reads {SCHEMA}")
    return decode(Record, fields)


def _record_text(record: Record) -> str:
    """Indented for review, with each list of samples on one line."""
    fields = encode(record)
    head = {key: fields[key] for key in ("schema", "problem", "author", "name")}
    text = json.dumps(head | fields, indent=1, ensure_ascii=False, allow_nan=False)
    return _NUMBER_LIST.sub(lambda found: "".join(found[0].split()), text) + "\n"
