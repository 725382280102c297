"""Keeping a backend busy. Jobs are read only as they start, so a long batch is never all loaded at once."""

from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait

from harness.core.options import Options
from harness.core.problem import Problem
from harness.core.result import Result
from harness.core.tasks import Evaluate
from harness.run.backend import Backend
from harness.run.batch.job import Job, Loader
from harness.run.evaluation import unjudged


def run_jobs(
    jobs: Iterable[Job],
    loader: Loader,
    options: Options,
    backend: Backend,
    at_once: int | None,
    record: Callable[[Job, Result], None],
) -> None:
    """Only the calling thread records, so an interrupted job leaves no result."""
    waiting = iter(jobs)
    running: dict[Future[Result], Job] = {}
    while True:
        while len(running) < (at_once or backend.capacity()) and (job := next(waiting, None)):
            sandboxed = backend.sandboxed(job.options(options))
            running[backend.threads.submit(_evaluate, job, loader, sandboxed, backend)] = job
        if not running:
            return
        # The timeout lets the loop use newly joined workers, and handle a signal sent to another thread.
        finished, _ = wait(running, timeout=0.5, return_when=FIRST_COMPLETED)
        for future in [it for it in running if it in finished]:
            record(running.pop(future), future.result())


def _evaluate(job: Job, loader: Loader, options: Options, backend: Backend) -> Result:
    problem: Problem | None = None
    try:
        problem = loader.problem(job)
        entry = loader.entry(job, problem)
    except Exception as error:
        return unjudged(error, problem or job.problem, job.entry_name, options)
    return backend.run(Evaluate(problem, entry, options))
