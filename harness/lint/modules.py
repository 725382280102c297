"""Which of the entry's files an import means."""

import sys
from collections.abc import Iterable, Iterator

from harness.core.languages import LANGUAGES

OWN = "<entry>"
"""The first part of the name of each of the entry's modules, so that no rule takes one for a library."""
LIBRARIES = sys.stdlib_module_names.union(
    ("harness", "__main__"), *(language.packages for language in LANGUAGES.values())
)


class Modules:
    def __init__(self, python_files: Iterable[str]) -> None:
        self.files: dict[str, str] = {}
        """By module name. A package with no __init__.py has none."""
        self._names = {OWN}
        self._by_last_part: dict[str, list[str]] = {}
        # As in Python, a package wins over a file of the same name.
        for file in sorted(python_files, key=lambda file: not file.endswith("__init__.py")):
            parts = _parts(file)
            self.files.setdefault(".".join(parts), file)
            for count in range(2, len(parts) + 1):
                if (name := ".".join(parts[:count])) not in self._names:
                    self._names.add(name)
                    self._by_last_part.setdefault(parts[count - 1], []).append(name)

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def resolve(self, dotted: str, importer: str, level: int = 0) -> str:
        """The full name of what the file `importer` imports. A library's name comes back as it is."""
        folder = _parts(importer.removesuffix(".py") + "/")[:-2]
        if level:
            return ".".join([*folder[: max(len(folder) - level + 1, 1)], *filter(None, [dotted])])
        first = dotted.partition(".")[0]
        if first in LIBRARIES:
            return dotted
        # Entries often put a subfolder on sys.path, so a name that is not at the top is looked for below.
        places = (f"{OWN}.{first}", ".".join([*folder, first]), *self._by_last_part.get(first, ())[:1])
        return next((place + dotted.removeprefix(first) for place in places if place in self), dotted)

    def run_by(self, name: str) -> Iterator[str]:
        """The files that importing the module runs: those of its packages, and its own."""
        parts = name.split(".")
        for count in range(1, len(parts) + 1 if parts[0] == OWN else 0):
            if file := self.files.get(".".join(parts[:count])):
                yield file


def module_name(file: str) -> str:
    return ".".join(_parts(file))


def _parts(file: str) -> list[str]:
    """A dot in a file's name must not read as a package's."""
    path = file.removesuffix(".py").split("/")
    return [OWN, *(part.replace(".", "/") for part in path[: -1 if path[-1] == "__init__" else None])]
