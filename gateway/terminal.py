"""Text and progress for a person at a terminal."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Somebody else's text, at the same length, without the characters that a terminal would obey."""
    return _CONTROLS.sub("\ufffd", text)


def tell(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


@contextmanager
def progress(task: str, total: int) -> Iterator[Callable[[], None]]:
    """Yields a function that counts one step. A terminal gets a bar, and a log file a line for every tenth."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    bar = Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console)
    counter = bar.add_task(task, total=total)

    def step() -> None:
        bar.advance(counter)
        done = int(bar.tasks[0].completed)
        if not console.is_terminal and done * 10 // total > (done - 1) * 10 // total:
            tell(f"{task} {done}/{total}")

    if console.is_terminal:
        with bar:
            yield step
    else:
        yield step
