"""Who gets the GPU next. Each job is a thread here, and its age is the order in which its lock was made."""

import contextlib
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.judge.timing import gpu_lock
from harness.judge.timing.gpu_lock import GpuLock


class Card:
    def __init__(self, threads):
        self.name, self.steps, self._threads, self._futures = f"test-{uuid.uuid4()}", [], threads, []

    def job(self, *, is_quick=False):
        waits = threading.Event()
        lock = GpuLock(self.name, waits.set)
        time.sleep(0.001)
        lock.begin_job(is_quick=is_quick)
        lock.waits = waits
        return lock

    def queue(self, lock, kind, step):
        """Returns once the job is waiting for the lock."""

        def run():
            with getattr(lock, kind)():
                self.steps.append(step)

        self._futures.append(self._threads.submit(run))
        assert lock.waits.wait(30)

    def give_way_until(self, lock, step):
        deadline = time.monotonic() + 30
        while step not in self.steps:
            assert time.monotonic() < deadline
            lock.give_way()

    def finished(self):
        for future in self._futures:
            future.result(30)
        return self.steps


@pytest.fixture
def card(monkeypatch):
    monkeypatch.setattr(gpu_lock, "_PATIENCE_S", 3600)
    with ThreadPoolExecutor(8) as threads:
        yield (card := Card(threads))
    Path(f"/tmp/kernel-harness-{card.name}.lock").unlink()


def test_checks_share_the_gpu_and_timing_waits_for_them(card):
    first, second = card.job(), card.job()
    with first.shared(), second.shared():
        card.queue(card.job(), "exclusive", "timed")
        card.steps.append("checked")
    assert card.finished() == ["checked", "timed"] and not second.waits.is_set()


def test_the_oldest_job_times_first_and_no_check_slips_in_between(card):
    checker, *timers = (card.job() for _ in range(4))
    with card.job().shared():
        for number in (2, 0, 1):
            card.queue(timers[number], "exclusive", number)
        card.queue(checker, "shared", "checked")
    assert card.finished() == [0, 1, 2, "checked"]


@pytest.mark.parametrize("kind", ["shared", "exclusive"])
def test_a_job_gives_way_between_calls_to_an_older_one_that_times(card, kind):
    older, younger = card.job(), card.job()
    with getattr(younger, kind)():
        card.queue(older, "exclusive", "older")
        younger.give_way()
        card.steps.append("younger")
    assert card.finished() == ["older", "younger"]


def test_timing_gives_way_to_a_quick_check_but_not_to_a_younger_jobs_work(card, monkeypatch):
    monkeypatch.setattr(gpu_lock, "_PATIENCE_S", 0)
    with (timer := card.job()).exclusive():
        card.queue(card.job(), "exclusive", "timed")
        card.queue(card.job(), "shared", "checked")
        time.sleep(0.05)
        timer.give_way()
        assert not timer.waits.is_set()
        card.queue(card.job(is_quick=True), "shared", "quick")
        timer.give_way()
        assert "quick" in card.steps and "timed" not in card.steps
    assert len(card.finished()) == 3


def test_an_older_jobs_checks_go_ahead_once_they_have_waited_too_long(card, monkeypatch):
    older, timer = card.job(), card.job()
    with timer.exclusive():
        card.queue(older, "shared", "checked")
        timer.give_way()
        assert not card.steps
        monkeypatch.setattr(gpu_lock, "_PATIENCE_S", 0)
        card.give_way_until(timer, "checked")


def test_quick_checks_go_on_beside_a_hung_call_that_a_timer_waits_for(card):
    with card.job().shared():
        card.queue(card.job(), "exclusive", "timed")
        with card.job(is_quick=True).shared():
            card.steps.append("quick")
    assert card.finished() == ["quick", "timed"]


@pytest.mark.parametrize("pause", ["give_way", "lent"])
def test_a_slow_quick_check_does_not_keep_timing_waiting_for_ever(card, monkeypatch, pause):
    monkeypatch.setattr(gpu_lock, "_QUICK_FOR_S", 0.2)
    timer, quick = card.job(), card.job(is_quick=True)
    with quick.shared():
        # Time in which it delays no one is not held against it.
        time.sleep(0.25)
        quick.give_way()
        card.queue(timer, "exclusive", "timed")
        quick.give_way()
        assert not card.steps
        time.sleep(0.25)
        with quick.lent() if pause == "lent" else contextlib.nullcontext():
            time.sleep(0.05)
        card.give_way_until(quick, "timed")
        card.queue(card.job(), "exclusive", "timed again")
        quick.give_way()
        assert card.steps == ["timed", "timed again"]


def test_a_downgraded_job_lets_others_time_and_check_and_then_has_the_gpu_alone_again(card):
    first, second, checker = (card.job() for _ in range(3))
    assert not checker.is_wanted_for_timing()
    with first.exclusive():
        assert checker.is_wanted_for_timing()
        card.queue(second, "exclusive", "timed")
        with first.downgraded(), checker.shared():
            assert card.steps == ["timed"] and not checker.is_wanted_for_timing()
        card.queue(card.job(), "shared", "checked")
        card.steps.append("alone")
    assert card.finished() == ["timed", "alone", "checked"]


def test_a_jobs_clock_stands_still_while_it_waits(card):
    waiter = card.job()
    with card.job().exclusive():
        card.queue(waiter, "shared", "checked")
        time.sleep(0.2)
    card.finished()
    assert time.monotonic() - waiter.clock_s() > 0.19


def test_memory_is_reserved_in_order_of_age_while_it_fits(card):
    first, second, large, small, tiny = (card.job() for _ in range(5))
    first.reserve(0.3)
    second.reserve(0.4)
    for lock, share in ((large, 2.0), (small, 0.04)):

        @contextlib.contextmanager
        def reserving(lock=lock, share=share):
            with lock.shared():
                lock.reserve(share)
                yield
            lock.reserve(0.0)

        lock.reserving = reserving
        card.queue(lock, "reserving", share)
    tiny.reserve(0.01)
    # Those that wait for memory hold up no timing, and a job that is timing waits for no memory.
    with first.exclusive():
        first.reserve(0.5)
    first.reserve(0.0)
    time.sleep(0.1)
    assert card.steps == []
    second.reserve(0.0)
    assert card.finished() == [2.0, 0.04]


def test_a_jobs_last_checks_go_ahead_of_a_younger_jobs_timing(card):
    older, younger = card.job(), card.job()
    older.last_checks = lambda: older.shared(is_nearly_done=True)
    with younger.exclusive():
        card.queue(older, "last_checks", "checked")
        card.give_way_until(younger, "checked")
    assert card.finished() == ["checked"]
