"""Progress bars, shown on stderr if it is a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

stderr_console = Console(stderr=True)


@contextmanager
def show_progress(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Show a bar of `total` steps (None if unknown), and yield `advance(step_count)`."""
    count_columns = [] if total is None else [MofNCompleteColumn()]
    with Progress(
        *Progress.get_default_columns(),
        *count_columns,
        console=stderr_console,
        transient=True,
        disable=not stderr_console.is_terminal,
    ) as bar:
        task = bar.add_task(description, total=total)
        yield lambda step_count: bar.advance(task, step_count)
