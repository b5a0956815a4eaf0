"""Records to write, and short ways to write and read them."""

import asyncio
import time
from contextlib import asynccontextmanager, contextmanager

import numpy as np

from detectors.annotation import annotate
from detectors.answer import Answer
from detectors.logprobs import Logprobs
from gateway.audit.database import Database
from gateway.audit.log import AuditLog
from gateway.audit.record import Record, new_id


def answer(text="Paris is the capital", doubt=0.1, question="Which city?"):
    """One token a word. `doubt` is the probability that each token leaves to its rivals."""
    words = text.split(" ")
    ends = (np.cumsum([len(word) + 1 for word in words]) - 1).tolist()
    top = np.log(np.tile([1 - doubt, doubt / 2, doubt / 4, doubt / 8, doubt / 16], (len(words), 1)))
    messages = [{"role": "user", "content": question}]
    return Answer(text, messages, logprobs=Logprobs(top[:, 0].copy(), top), starts=[0, *ends[:-1]], ends=ends)


def record(given=None, *, risk=None, action="allow", **fields):
    given = given or answer()
    note = annotate(given)
    note.id, note.risk, note.action = fields.pop("id", None) or new_id(), risk, action
    defaults = {"time": time.time(), "client": "bot", "api": "chat", "model": "small", "decision": action}
    defaults |= {"withheld": action == "block", "length": len(given.text)}
    return Record(id=note.id, uncertainty=note, answer=given, **(defaults | fields))


@asynccontextmanager
async def running(config):
    log = AuditLog(config)
    await log.start()
    try:
        yield log
    finally:
        await log.close()


async def append(config, records):
    """Writes the records as one writer, and returns their ids."""
    async with running(config) as log:
        await log.append(records)
    return [each.id for each in records]


def write(config, records):
    return asyncio.run(append(config, records))


@contextmanager
def connected(config):
    database = Database(config)
    try:
        with database.connect() as connection:
            yield connection
    finally:
        database.close()
