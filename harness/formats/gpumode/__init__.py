"""Describing a GPU MODE problem folder without running any of it."""

import collections
import functools
import hashlib
import json
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from harness.core.errors import ProblemError
from harness.core.problem import Case, Check, Limits, Mean, Needs, Problem, Rules, Seconds
from harness.core.score import Scoring
from harness.core.settings import SettingsTable, read_text
from harness.formats import needs
from harness.formats.format import Format

SETTINGS_FILE = "task.yml"
_ENTRY_SOURCE = "@SUBMISSION@"
# The values of `ranking_by`. KernelBot's default is `last`.
_RANKINGS: dict[str, Mean] = {"last": "last", "mean": "arithmetic", "geom": "geometric"}
_TIMEOUTS = ("test_timeout", "benchmark_timeout", "ranked_timeout")
_Files = Annotated[
    list[dict[Any, Any]], Meta(description="a list such as [{name: reference.py, source: reference.py}]")
]
_Shapes = Annotated[
    list[dict[Any, Any]], Meta(description="a list of shapes, such as [{size: 1024, seed: 1}]")
]
_PROTOCOL = ("generate_input", "ref_kernel", "check_implementation")


def recognises(path: Path) -> bool:
    return (path / SETTINGS_FILE).is_file()


def describe(folder: Path) -> Problem:
    settings = SettingsTable(folder / SETTINGS_FILE, _read_yaml(folder / SETTINGS_FILE))
    files = _staged_files(settings)
    tests = [Case("test", shape) for shape, _ in _counted(_read_shapes(settings, "tests"))]
    benchmarks, mean = _read_benchmarks(settings)
    cases = (*tests, *benchmarks)
    place = folder.resolve()
    public_name = _public_name(place)
    name = f"gpumode-{public_name or f'{place.parent.name}-{place.name}'}"
    limits = Limits(max(settings.get(key, Seconds, Limits.timeout_s) for key in _TIMEOUTS))
    description = settings.get("description", str, "").strip()
    decisive = [files, [(case.kind, case.shape) for case in cases], limits.timeout_s]
    # The unweighted geometric mean is left out of the hash, so that existing records do not become stale.
    if (scoring := Scoring.of(cases, mean)) != Scoring((1.0,) * len(benchmarks)):
        decisive += [scoring.mean, scoring.weights]
    return Problem(
        name=name,
        format="gpumode",
        title=description.partition("\n")[0][:80] or name,
        statement=f"# {name}\n\n{description}\n",
        sha256=hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest(),
        origin=str(folder),
        files=files,
        visible_files=tuple(files),
        public_files=tuple(files),
        cases=cases,
        check=Check(widen=False),
        # Many of these problems pass the output's buffer among the inputs.
        rules=Rules(inputs_writable=True),
        limits=limits,
        aliases=tuple(dict.fromkeys(filter(None, (public_name, place.name)))),
        needs=_read_needs(settings, files),
        own_checker="check_implementation",
        mean=mean,
    )


def _read_yaml(path: Path) -> dict[str, Any]:
    return _parse_yaml(path, read_text(path))


@functools.lru_cache(maxsize=64)
def _parse_yaml(path: Path, text: str) -> dict[str, Any]:
    # Imported here, so that commands on other formats start sooner.
    import yaml

    try:
        values = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ProblemError(f"{path} is not valid YAML: {' '.join(str(error).split())}.") from None
    if not isinstance(values, dict):
        raise ProblemError(f"{path} must hold keys and values, such as files, tests and benchmarks.")
    return values


def _staged_files(settings: SettingsTable) -> dict[str, str]:
    files = {}
    for index, item in enumerate(settings.get("files", _Files)):
        mapping = SettingsTable(settings.path, item, f"files[{index}].")
        name, source = mapping.get("name", str), mapping.get("source", str)
        if "/" in name or "\0" in name or not name.strip("."):
            mapping.fail("name", f"is {name!r}. Set it to a file's name, without a folder.")
        if source != _ENTRY_SOURCE:
            files[name] = read_text(settings.path.parent / source)
    return files


def _read_benchmarks(settings: SettingsTable) -> tuple[list[Case], Mean]:
    mean = _RANKINGS[settings.get("ranking_by", Literal[*_RANKINGS], "last")]
    listed = _read_shapes(settings, "benchmarks")
    counts = _counted(listed)
    if len(counts) < 2:
        # With fewer than two shapes, every kind of mean gives the same score.
        return [Case("benchmark", shape) for shape, _ in counts], "geometric"
    if mean == "last":
        others = [shape for shape, _ in counts if shape != listed[-1]]
        return [Case("benchmark", shape) for shape in (*others, listed[-1])], mean
    return [Case("benchmark", shape, weight=float(count)) for shape, count in counts], mean


def _read_shapes(settings: SettingsTable, key: str) -> list[dict[str, Any]]:
    """The cases' own seeds are dropped, because the judge draws a secret one for every call."""
    if not (tables := settings.get(key, _Shapes)) and key == "tests":
        settings.fail(key, "is empty. List a shape, such as {size: 1024, seed: 1}.")
    shapes = (settings.as_json(f"{key}[{index}]", table) for index, table in enumerate(tables))
    return [{name: value for name, value in shape.items() if name != "seed"} for shape in shapes]


def _counted(shapes: list[dict[str, Any]]) -> list[tuple[dict[str, Any], int]]:
    """Each shape once, with the number of times that it is listed."""
    alike = collections.defaultdict(list)
    for shape in shapes:
        alike[json.dumps(shape, sort_keys=True)].append(shape)
    return [(same[0], len(same)) for same in alike.values()]


def _public_name(folder: Path) -> str | None:
    """The problem's leaderboard name, from the YAML file that lies beside the folder of its problem set."""
    sets = folder.parent.parent
    for path in sorted(sets.glob("*.yaml")):
        try:
            listed = _read_yaml(path).get("problems")
        except ProblemError:
            continue
        for item in listed if isinstance(listed, list) else ():
            if isinstance(item, dict) and item.get("name") and sets / str(item.get("directory")) == folder:
                return str(item["name"])
    return None


def _read_needs(settings: SettingsTable, files: dict[str, str]) -> Needs:
    if (language := settings.get("lang", str, "py")) != "py":
        return Needs(obstacle=f"takes entries in '{language}', not in Python")
    if settings.get("multi_gpu", bool, False):
        return Needs(obstacle="needs several GPUs")
    modules = {
        name.removesuffix(".py"): needs.parse(settings.path.parent / name, text)
        for name, text in files.items()
        if name.endswith(".py")
    }
    defined = needs.bound_names(modules["reference"]) if "reference" in modules else set()
    if "*" not in defined and (missing := [name for name in _PROTOCOL if name not in defined]):
        return Needs(obstacle=f"has a protocol of its own: reference.py lacks {', '.join(missing)}")
    return needs.of_code("reference", modules)


FORMAT = Format("gpumode", f"a folder with a {SETTINGS_FILE}", recognises, describe)
