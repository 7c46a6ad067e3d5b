"""Notes and progress bars. They go to standard error, and only the main process shows them."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from rich.console import Console

_LINE_SECONDS = 60


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def launched_processes() -> int:
    """How many processes `accelerate launch` or torchrun started for this command."""
    return int(os.environ.get("WORLD_SIZE", "1"))


_new_console = partial(Console, stderr=True, markup=False, highlight=False, emoji=False)
_console = _new_console(quiet=not is_main_process())


def without_bars() -> None:
    """For a forked process. It shares its terminal, and the console's lock may have been held when it was copied."""
    global _console
    _console = _new_console(quiet=_console.quiet, force_terminal=False, force_jupyter=False)


def note(message: str) -> None:
    _console.print(message, soft_wrap=True)


@contextmanager
def progress(label: str, total: int, plain: bool = True) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar. Without a terminal, `plain` prints the label, and at times the count."""
    if not (_console.is_terminal or _console.is_jupyter):
        if plain:
            note(label)
        yield _counter(label, total) if plain else lambda _: None
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=_console, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task(label, total=total)
        yield lambda steps: bar.advance(task, steps)


def _counter(label: str, total: int) -> Callable[[int], None]:
    done, shown = 0, time.monotonic()

    def advance(steps: int) -> None:
        nonlocal done, shown
        done += steps
        if time.monotonic() - shown > _LINE_SECONDS:
            note(f"{label}: {done:,} of {total:,}")
            shown = time.monotonic()

    return advance


@contextmanager
def silenced() -> Iterator[None]:
    before, _console.quiet = _console.quiet, True
    try:
        yield
    finally:
        _console.quiet = before
