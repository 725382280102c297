"""Reading compute-sanitizer's XML report, and keeping what concerns the entry's own kernels."""

import functools
from collections.abc import Collection, Mapping
from pathlib import Path
from xml.etree import ElementTree

from harness.builds.extension import SCRATCH_PREFIX
from harness.core.gpu_tools import Hazard
from harness.core.source_lines import Place, entrants_line
from harness.worker.own_kernels import name_parts


def read_hazards(report: str, files: Mapping[str, str], kernels: Collection[str]) -> tuple[Hazard, ...]:
    """A record counts if it names one of `kernels`, or a line of the entry's `files`."""
    own, hazards = {name_parts(it)[-1] for it in kernels}, dict[Hazard, None]()
    # The tool leaves the report unfinished if it crashes, and this parser takes that.
    parser: ElementTree.XMLPullParser[ElementTree.Element] = ElementTree.XMLPullParser()
    parser.feed(report)
    place_of = functools.cache(functools.partial(_place, files))
    for _, record in parser.read_events():  # type: ignore[misc]
        if not (isinstance(record, ElementTree.Element) and record.tag == "record"):
            continue
        frames = record.findall(".//*[func]")
        names = [name_parts(it.findtext("func", ""))[-1] for it in frames]
        places = (
            place_of(it.findtext("path", ""), int(it.findtext("line") or 0), name)
            for it, name in zip(frames, names, strict=True)
        )
        lines = tuple(dict.fromkeys(filter(None, places)))
        if lines or own.intersection(names):
            hazards[Hazard(_text_of(record), next((it for it in names if it in own), names[0]), lines)] = None
    return tuple(hazards)


def _text_of(record: ElementTree.Element) -> str:
    accesses = [f"a {it.text}".lower() for it in record.findall("what/*/direction")[:2]]
    text = record.findtext("what/text", "")
    return f"{text} between {' and '.join(accesses)} of shared memory" if accesses else text


def _place(files: Mapping[str, str], path: str, line: int, kernel: str) -> Place | None:
    """C++ is compiled from memory, or in a folder that is gone. A copy of it lies in a scratch folder."""
    copies = (Path(path), *sorted(folder / Path(path).name for folder in Path().glob(f"{SCRATCH_PREFIX}*")))
    texts = [it.read_text("utf-8", errors="replace") for it in copies if it.is_file()]
    return entrants_line(files, path, max(texts, key=lambda it: kernel in it, default=""), line)
