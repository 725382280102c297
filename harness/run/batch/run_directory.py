"""A KernelBench run directory, as its generate_samples.py writes it."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

import yaml

from harness.core.errors import UsageError, os_errors_as
from harness.run.batch.job import Job, Place

_ENTRY = re.compile(r"level_([0-9]+)_problem_([0-9]+)_sample_([0-9]+)_kernel\.py")
_PROBLEM = re.compile(r"([0-9]+)_.*\.py")
_LEVELS_LIE_IN = (".", "KernelBench", "KernelBench/KernelBench")
SETTINGS_FILE = "generation_config.yaml"


class RunDirectory:
    def __init__(self, path: Path, problems: Path | None, root: Path) -> None:
        """Without `problems`, KernelBench is sought above the run, in the current folder, then in `root`."""
        self.path = path
        named = filter(None, map(_ENTRY.fullmatch, _names_in(path)))
        entries = sorted((int(name[1]), int(name[2]), int(name[3]), name[0]) for name in named)
        if not entries:
            raise UsageError(
                f"'{path}' is not a KernelBench run directory: "
                "no file in it is named like level_1_problem_19_sample_0_kernel.py."
            )
        places = [problems] if problems else [path, *path.resolve().parents, Path(), root]
        self._levels = {level: _problems_of(level, places) for level in {entry[0] for entry in entries}}
        self._entries: list[tuple[int, int, int, str]] = []
        self.complaints: list[str] = []
        for level, number, sample, name in entries:
            if number in self._levels[level]:
                self._entries.append((level, number, sample, name))
            else:
                self.complaints.append(f"{path / name}: level {level} has no problem {number}.")
        attempted = {(level, number) for level, number, *_ in self._entries}
        self.problems_without_entry: Mapping[int, int] = {
            level: sum((level, number) not in attempted for number in numbers)
            for level, numbers in self._levels.items()
        }

    def __iter__(self) -> Iterator[Job]:
        for level, number, sample, name in self._entries:
            problem = str(self._levels[level][number])
            yield Job(name.removesuffix("_kernel.py"), problem, name, place=Place(level, number, sample))

    def half_precision(self) -> Literal["fp16", "bf16"] | None:
        """The precision that the run's entries were generated for, or None if it is the default, fp32."""
        try:
            # BaseLoader reads everything as text, and builds none of the Python objects that the file names.
            settings = yaml.load((self.path / SETTINGS_FILE).read_bytes(), yaml.BaseLoader)
        except FileNotFoundError:
            return None
        except (OSError, yaml.YAMLError) as error:
            raise UsageError(
                f"Cannot read {self.path / SETTINGS_FILE}, so give --precision yourself.\n{error}"
            ) from None
        precision = settings.get("precision") if isinstance(settings, dict) else None
        return "fp16" if precision == "fp16" else "bf16" if precision == "bf16" else None


def _problems_of(level: int, places: list[Path]) -> dict[int, Path]:
    name = f"level{level}"
    for place in places:
        itself = [place] if place.resolve().name == name else []
        for folder in (*itself, *(place / inside / name for inside in _LEVELS_LIE_IN)):
            names = filter(None, map(_PROBLEM.fullmatch, _names_in(folder) if os.path.isdir(folder) else ()))
            if found := {int(file[1]): folder.absolute() / file[0] for file in names}:
                return found
    where = f"in '{places[0]}'" if len(places) == 1 else "above the run, or here"
    raise UsageError(f"KernelBench's {name} folder is not {where}. Name your clone with --problems DIR.")


def _names_in(folder: Path) -> list[str]:
    with os_errors_as(UsageError, f"Cannot read '{folder}'"):
        return sorted(os.listdir(folder))
