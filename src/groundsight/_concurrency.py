"""Thread pools for decoding and inference."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from joblib import cpu_count


def count_usable_cores() -> int:
    """Return the physical core count within this process's affinity and container quota."""
    return int(cpu_count(only_physical_cores=True))


def map_with_prefetch[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int
) -> Iterator[Result]:
    """Yield `function(item)` in order, with at most two pending items per thread."""
    with ThreadPoolExecutor(thread_count) as pool:
        yield from pool.map(function, items, buffersize=2 * thread_count)
