"""Work on several frames at once, and give the results in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

MAX_WORKERS = 8  # with more, reading is the bottleneck


def parallel_map(
    work: Callable[[Item], Outcome], items: Iterable[Item], workers: int
) -> Iterator[tuple[Item, Outcome]]:
    """Parallel map in input order. Reads ahead by `workers` items. `work` must release the GIL to run faster."""
    waiting, workers = deque[tuple[Item, Future[Outcome]]](), min(workers, MAX_WORKERS)
    with ThreadPoolExecutor(workers) as pool:
        for item in items:
            waiting.append((item, pool.submit(work, item)))
            if len(waiting) > workers:
                yield waiting[0][0], waiting.popleft()[1].result()
        yield from ((item, future.result()) for item, future in waiting)
