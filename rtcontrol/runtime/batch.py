"""Run one job per file, on local cores or a Dask cluster. A failed job does not stop the others."""

import contextlib
import multiprocessing
import os
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from rtcontrol.interfaces.errors import InputError, message_of
from rtcontrol.interfaces.extras import import_extra
from rtcontrol.runtime.termination import clean_termination
from rtcontrol.transport.tuning import limit_thread_pools

_CONNECT_WITHIN_S, _CLEAN_UP_WITHIN_S = 10, 3


class Job(NamedTuple):
    source: Path
    run: Callable[[int], str]  # takes a core count and returns a message; runs in another process


class Outcome(NamedTuple):
    source: Path
    message: str
    failed: bool


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def output_names(sources: Sequence[Path]) -> list[str]:
    """Each source's name without its suffix, prefixed with enough parent folders to be unique."""
    paths = [Path(os.path.normpath(source.absolute())) for source in sources]
    if twice := [path for path, count in Counter(paths).items() if count > 1]:
        raise InputError(f"{twice[0]} is named twice.")
    bare = [path if path.is_dir() and path.suffix != ".zarr" else path.with_suffix("") for path in paths]
    for candidates in (bare, paths):
        for depth in range(1, max(len(path.parts) for path in candidates)):
            names = ["_".join(path.parts[1:][-depth:]) for path in candidates]
            if len({name.casefold() for name in names}) == len(names):
                return names
    return [f"{number}_{path.name}" for number, path in enumerate(bare)]


def run_all(jobs: Sequence[Job], scheduler: str | None = None) -> Iterator[Outcome]:
    """Yield outcomes as the jobs finish."""
    if scheduler is not None:
        distributed = import_extra("distributed", "dask")
        try:
            client = distributed.Client(scheduler, timeout=_CONNECT_WITHIN_S, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"No Dask scheduler answers at {scheduler}: {error}") from None
        with client:
            yield from _run_on(client.get_executor(pure=False), jobs, len(jobs), 1, [])
        return
    jobs = [Job(job.source, partial(_run_in_worker, job.run)) for job in jobs]
    while jobs:
        workers, broken = min(len(jobs), cores()), list[Job]()
        with _processes(workers) as executor:
            jobs = yield from _run_on(executor, jobs, workers, cores() // workers, broken)
        for job in broken:  # a decoder crash breaks the whole pool, so retry each job alone
            with _processes(1) as executor:
                yield from _run_on(executor, [job], 1, cores(), crashed := list[Job]())
            if crashed:
                yield Outcome(job.source, f"{job.source} crashed the process that was reading it.", True)


def _run_on(
    executor: Executor, jobs: Sequence[Job], at_once: int, threads: int, broken: list[Job]
) -> Generator[Outcome, None, list[Job]]:
    """Returns the jobs that were not started. None is queued, so none starts after an interruption."""
    waiting, futures = list(jobs)[::-1], dict[Future[str], Job]()
    while futures or (waiting and not broken):
        while waiting and len(futures) < at_once and not broken:
            try:
                futures[executor.submit(waiting[-1].run, threads)] = waiting[-1]
            except BrokenProcessPool:
                broken.append(waiting[-1])
            waiting.pop()
        if not futures:
            break
        future = next(as_completed(futures))
        job, error = futures.pop(future), future.exception()
        if isinstance(error, BrokenProcessPool):
            broken.append(job)
        elif error is None:
            yield Outcome(job.source, future.result(), False)
        else:
            cause = message_of(error)
            yield Outcome(job.source, cause if job.source.name in cause else f"{job.source}: {cause}", True)
    return waiting[::-1]


@contextlib.contextmanager
def _processes(workers: int) -> Iterator[Executor]:
    limit_thread_pools()
    spawn = multiprocessing.get_context("spawn")
    worker_end, parent_end = spawn.Pipe(duplex=False)
    # The pipe closes first, so an interrupted batch does not wait for its files to be finished.
    with worker_end, ProcessPoolExecutor(workers, spawn, _exit_when_closed, (worker_end,)) as executor, parent_end:
        yield executor
        executor.shutdown()


def _exit_when_closed(pipe: Any) -> None:
    """End this worker when the pipe closes, which happens however the parent process ends."""

    def watch() -> None:
        with contextlib.suppress(EOFError, OSError):
            pipe.recv_bytes()
        signal.raise_signal(signal.SIGTERM)
        time.sleep(_CLEAN_UP_WITHIN_S)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _run_in_worker(run: Callable[[int], str], threads: int) -> str:
    with clean_termination(signal.SIGINT):
        return run(threads)
