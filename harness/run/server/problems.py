"""What a problem's name or path means when a server does the judging."""

import functools
import os
from pathlib import Path
from urllib.parse import quote

from harness.core.errors import NotFound, UsageError
from harness.core.options import AS_WRITTEN, Variant
from harness.core.problem import Problem
from harness.core.wire import Identity, ProblemView
from harness.formats import catalog
from harness.run.server.connection import Connection


class Problems:
    """Names refer to the server's problems. Only an organiser or a trainer can send a local problem."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._served: dict[tuple[str, str, Variant], tuple[Problem, str, Variant]] = {}

    def find(self, name: str, root: Path, variant: Variant) -> ProblemView:
        is_here = os.path.exists(name)
        # A folder that merely has the name of the server's problem must not hide it.
        if name.strip(".") and not (is_here and os.path.dirname(name)):
            try:
                return self._fetch(name, variant)
            except NotFound:
                if not (is_here or self._may_bring_problems):
                    raise
        own = catalog.find_problem(name, root, variant)
        if self._may_bring_problems:
            return ProblemView(own)
        try:
            if (view := self._fetch(own.name, variant)).problem.sha256 == own.sha256:
                return view
        except NotFound:
            pass
        raise UsageError(
            f"'{name}' is not one of the problems of {self._connection.address}, as they are today, and only "
            "an organiser or a trainer may send a problem. Give a name from `kh list`."
        )

    def as_sent(self, problem: Problem) -> tuple[str | Problem, Variant]:
        """A problem fetched from the server is sent as its name and variant. Any other is sent in full."""
        served, name, variant = self._served.get(_key(problem), (None, "", AS_WRITTEN))
        return (name, variant) if served == problem else (problem, AS_WRITTEN)

    @functools.cached_property
    def _may_bring_problems(self) -> bool:
        me = self._connection.ask(Identity, "/me") if self._connection.token else None
        return bool(me and (me.organiser or me.trainer))

    def _fetch(self, name: str, variant: Variant) -> ProblemView:
        chosen = {key: value for key, value in vars(variant).items() if value != vars(AS_WRITTEN)[key]}
        route = f"/problems/{quote(os.fsencode(name), safe='')}"
        view = self._connection.ask(ProblemView, route, query=chosen)
        self._served[_key(view.problem)] = (view.problem, name, variant)
        return view


def _key(problem: Problem) -> tuple[str, str, Variant]:
    return problem.name, problem.sha256, problem.variant
