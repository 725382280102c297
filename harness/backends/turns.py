"""Threads taking turns on a device: many together, or one alone."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(eq=False)
class Turn:
    had_company: bool = False


class Turns:
    def __init__(self) -> None:
        # Whoever is alone, or waits to be, holds this, so that a stream of others cannot starve it.
        self._turnstile = threading.Lock()
        self._changed = threading.Condition()
        self._under_way: set[Turn] = set()

    @contextlib.contextmanager
    def together(self) -> Iterator[Turn]:
        turn = Turn()
        try:
            with self._turnstile, self._changed:
                for other in self._under_way:
                    other.had_company = turn.had_company = True
                self._under_way.add(turn)
            yield turn
        finally:
            with self._changed:
                self._under_way.discard(turn)
                self._changed.notify_all()

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        with self._turnstile:
            with self._changed:
                self._changed.wait_for(lambda: not self._under_way)
            yield
