"""Brings busy callers together, so that they are scored in a row and committed at once."""

import asyncio
from collections.abc import Awaitable

PAUSE_SECONDS = 0.002
MOST_PAUSES = 5


def next_step() -> Awaitable[None]:
    """Lets the rest of a group take the step just done, while its code is still in the CPU's caches."""
    return asyncio.sleep(0)


class Gathering:
    """A commit costs far more than a record, so a caller waits briefly for as many as the last commit saw."""

    def __init__(self) -> None:
        self.expected = 1
        """The size of a full group. A caller who is alone does not wait."""
        self.waiting: list[asyncio.Future[None]] = []
        self._timer: asyncio.Handle | None = None

    async def join(self) -> None:
        """Returns when the group is full, or callers have stopped coming."""
        if len(self.waiting) + 1 >= self.expected:
            self._release()
            return
        self.waiting.append(turn := asyncio.get_running_loop().create_future())
        if not self._timer:
            self._wait(0, MOST_PAUSES)
        await turn

    def _wait(self, seen: int, pauses: int) -> None:
        if pauses and len(self.waiting) > seen:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(PAUSE_SECONDS, self._wait, len(self.waiting), pauses - 1)
        else:
            self._release()

    def _release(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        for turn in self.waiting:
            if not turn.done():
                turn.set_result(None)
        self.waiting.clear()
