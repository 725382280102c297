"""Files to start from: an entry in each language, a problem and a workspace.

Writing one never touches what exists, and a failure leaves nothing behind.
"""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2

from harness.core.entry_files import write_files
from harness.core.errors import HarnessError, UsageError

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("harness.starters"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


def render(name: str, /, **values: Any) -> str:
    return _TEMPLATES.get_template(f"{name}.jinja").render(values)


def write_new_file(path: Path, text: str) -> None:
    with _creating(path, "Choose another file with --out."):
        path.touch(exist_ok=False)
        try:
            path.write_text(text, encoding="utf-8")
        except BaseException:
            path.unlink()
            raise


def write_new_folder(folder: Path, files: dict[str, str]) -> None:
    with _creating(folder, "Choose another name."):
        folder.mkdir()
        try:
            write_files(folder, files)
        except BaseException:
            shutil.rmtree(folder)
            raise


@contextlib.contextmanager
def _creating(path: Path, remedy: str) -> Iterator[None]:
    try:
        # If the parent is a file, creating the path itself fails below, with a more accurate error.
        with contextlib.suppress(FileExistsError):
            path.parent.mkdir(parents=True)
        yield
    except FileExistsError:
        raise UsageError(f"{path} exists already, and was left as it is. {remedy}") from None
    except OSError as error:
        raise HarnessError(f"Cannot write {path}: {error.strerror}.") from None
