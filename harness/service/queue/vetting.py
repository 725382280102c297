"""Checking a request from a stranger, before anything of it is stored."""

import dataclasses
import re
from http import HTTPStatus

from harness.contest.store.names import checked_name
from harness.core import limits
from harness.core.entry import Entry
from harness.core.errors import UsageError
from harness.core.options import AS_WRITTEN, OPTIONS
from harness.core.problem import Problem
from harness.core.text import printable
from harness.core.wire import JobRequest
from harness.service.access import Viewer
from harness.service.refusals import Refused, source_too_large

_KEY_CHARACTERS, _PATH_CHARACTERS = 100, 1000


def vetted(viewer: Viewer, request: JobRequest) -> tuple[JobRequest, Problem]:
    """The request as it will be run, and its problem. Raises a UsageError."""
    problem = _problem(viewer, request)
    if request.key is not None and not (
        0 < len(request.key) <= _KEY_CHARACTERS and request.key.isprintable()
    ):
        raise UsageError(f"A key is 1 to {_KEY_CHARACTERS} printable characters.")
    if (request.kind == "compare") != (request.rival is not None):
        raise UsageError("A job has a rival if its kind is compare, and only then.")
    if not re.fullmatch(r"\w{1,20}", request.arch, re.ASCII):
        raise UsageError("The arch is a name such as sm_90.")
    modes = {"submit": "leaderboard", "evaluate": request.options.mode}
    request = dataclasses.replace(
        request,
        entry=_entry(request.entry),
        rival=request.rival and _entry(request.rival),
        options=dataclasses.replace(request.options, mode=modes.get(request.kind, "benchmark")),  # type: ignore[arg-type]
        name=None if request.name is None else checked_name(request.name, "entry's name"),
    )
    if request.kind == "submit" and (request.options.seed is not None or not request.options.static_checks):
        raise UsageError("A submission needs secret inputs and the static checks.")
    if not viewer.is_organiser and isinstance(request.problem, str):
        _check_entrants_options(request, problem)
    return request, problem


def _problem(viewer: Viewer, request: JobRequest) -> Problem:
    if request.kind == "submit" and viewer.require_account().is_trainer:
        raise Refused(HTTPStatus.FORBIDDEN, "A trainer's token can evaluate, but not submit.")
    if isinstance(request.problem, str):
        return viewer.problem(request.problem, request.variant)
    require_trust(viewer)
    if request.kind == "submit":
        raise UsageError("A submission is for one of the server's problems. Give its name.")
    return request.problem


def require_trust(viewer: Viewer) -> None:
    if not viewer.require_account().is_trusted:
        message = (
            "A problem's code runs unconfined, so only a trainer's or an organiser's token may send one."
        )
        raise Refused(HTTPStatus.FORBIDDEN, message)


def _entry(sent: Entry) -> Entry:
    """Made afresh from its files, since nothing says that our client made it."""
    path = printable(sent.path[-_PATH_CHARACTERS:])
    if not sent.files:
        return Entry(path, {}, defect=printable(sent.defect or "The file is empty.", 300))
    if sum(len(text.encode(errors="replace")) for text in sent.files.values()) > limits.SOURCE_BYTES:
        raise source_too_large()
    beside = tuple(name[:100] for name in sent.modules_beside[: limits.ENTRY_FILES])
    return dataclasses.replace(Entry.from_files(sent.files, path), modules_beside=beside)


def _check_entrants_options(request: JobRequest, problem: Problem) -> None:
    options, limit = request.options, problem.limits
    forbidden = {
        f"allow more than the problem's {limit.timeout_s:g} s": (options.timeout_s or 0) > limit.timeout_s,
        f"allow more than the problem's {limit.memory_gb:g} GB": (options.memory_gb or 0) > limit.memory_gb,
        "choose the seed of hidden cases": options.seed is not None and options.mode == "leaderboard",
        "submit to a variant of a problem": request.kind == "submit" and request.variant != AS_WRITTEN,
    }
    for name, value in vars(options).items():
        if OPTIONS[name].set_by == "organiser":
            forbidden[f"set the option {name}"] = value != OPTIONS[name].default
    for deed, is_asked in forbidden.items():
        if is_asked:
            raise Refused(HTTPStatus.FORBIDDEN, f"Only an organiser may {deed}.")
