"""Asks and grades the questions that an output file still lacks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec import Struct

from detectors.answer import Answer
from detectors.completion import read_answers
from detectors.errors import InputError
from detectors.rows import ROW_VERSION
from gateway.chat import Chat, Failure, Whereabouts, chats, for_each
from gateway.collect.aliases import is_wrong
from gateway.collect.journal import Journal, Saved, journal_for
from gateway.collect.questions import Question
from gateway.llm_judge import Judge
from gateway.proxy.negotiation import REFUSALS
from gateway.terminal import progress, tell

WIDELY_ALLOWED_K = 5
ALIASES = "aliases"
MISSING_CONTEXT = "missing-context"


@dataclass(frozen=True)
class Job:
    questions: Sequence[Question]
    out: Path
    model: Whereabouts
    judge: Whereabouts | None
    sampling: dict[str, Any]
    """Sent with every request, and recorded in every row."""
    top_logprobs: int
    concurrency: int = 8
    retries: int = 5
    device: str = "auto"


class Summary(Struct):
    out: str
    asked: int = 0
    """In this run, as are `failed` and `without_logprobs`. The rest count the whole file."""
    failed: int = 0
    without_logprobs: int = 0
    rows: int = 0
    wrong: int = 0
    unlabelled: int = 0


async def collect(job: Job) -> Summary:
    summary = Summary(str(job.out))
    with journal_for(job.out) as journal:
        saved = _matching_rows(job, journal)
        for n, each in enumerate(job.questions):
            # An earlier run without --missing-context has already asked the half with the passages.
            if each.context_missing is False and each.id in saved and saved[each.id].context_missing is None:
                journal.put(journal.get(each.id) | {"context_missing": False}, n)
        pending = [(n, each) for n, each in enumerate(job.questions) if _has_work(job, each, saved.get(each.id))]
        if saved:
            tell(f"{job.out} has {len(saved)} answers; {len(pending)} questions are left to ask or grade.")
        if pending:
            places = [job.model, job.judge] if job.judge else [job.model]
            async with chats(*places, retries=job.retries, device=job.device) as (chat, *judging):
                run = _Run(job, journal, saved, summary, chat, Judge(judging[0]) if judging else None)
                await run.all(pending)
        for row in journal.saved():
            summary.rows += 1
            summary.wrong += row.label is True
            summary.unlabelled += row.label is None
    return summary


def _matching_rows(job: Job, journal: Journal) -> dict[str, Saved]:
    saved = {row.id: row for row in journal.saved()}
    prompts = {question.id: question.messages for question in job.questions}
    for row in saved.values():
        if row.model != job.model.model:
            raise InputError(
                f"{job.out} holds answers from {row.model!r}; a file is for one model. Choose another --out"
            )
        if row.sampling != job.sampling:
            raise InputError(f"{job.out} was sampled with {row.sampling}; use the same settings, or another --out")
        if row.messages != prompts.get(row.id, row.messages):
            raise InputError(
                f"{job.out} has row {row.id!r} with another question or system prompt; "
                "delete that row, or choose another --out"
            )
    return saved


def _grader(job: Job, question: Question) -> str | None:
    if question.context_missing is not None and not question.answers:
        return MISSING_CONTEXT
    if job.judge and (question.answers or question.context):
        return f"judge:{job.judge.model}"
    return ALIASES if question.answers else None


def _has_work(job: Job, question: Question, saved: Saved | None) -> bool:
    grader = _grader(job, question)
    if saved is None or (grader and saved.label is None):
        return True
    # A person's label stands for good, and a judge's until the accepted answers change.
    is_ours = (saved.grader or "").startswith((ALIASES, MISSING_CONTEXT, "judge:"))
    return bool(grader) and is_ours and (saved.answers != question.answers or grader not in (ALIASES, saved.grader))


class _Run:
    def __init__(
        self, job: Job, journal: Journal, saved: dict[str, Saved], summary: Summary, chat: Chat, judge: Judge | None
    ) -> None:
        self._job, self._journal, self._saved, self._summary = job, journal, saved, summary
        self._chat, self._judge = chat, judge
        self._k = job.top_logprobs
        self._length_field = "max_tokens"

    async def all(self, pending: list[tuple[int, Question]]) -> None:
        with progress("Collecting", len(pending)) as step:

            async def one(item: tuple[int, Question]) -> None:
                try:
                    await self._collect(*item)
                except Failure as failure:
                    self._summary.failed += 1
                    tell(f"No answer to {item[1].id!r}: {failure}")
                    self._chat.give_up_on(failure)
                step()

            await for_each(pending, one, self._job.concurrency)
        if self._judge and self._judge.last_failure:
            tell(f"Some requests to the judge failed. The last: {self._judge.last_failure}")

    async def _collect(self, position: int, question: Question) -> None:
        is_new = question.id not in self._saved
        row = self._row(question, await self._ask(question)) if is_new else self._journal.get(question.id)
        try:
            answer = read_answers(row.get("completion") or {})[0]
        except InputError as error:
            raise Failure(str(error)) from None
        if is_new:
            self._count(answer)
        if row.get("answers", []) != question.answers:
            row |= {"answers": question.answers, "hallucinated": None, "grader": None}
        if is_new and self._judge:  # the answer is paid for, whatever becomes of the judge
            self._journal.put(row, position)
        grader = _grader(self._job, question)
        wrong = await self._grade(grader, question, answer.text[answer.start :].strip())
        if wrong is not None:
            row |= {"hallucinated": wrong, "grader": grader}
        self._journal.put(row, position)

    async def _ask(self, question: Question) -> dict[str, Any]:
        k, length_field = self._k, self._length_field
        request = {length_field if name == "max_tokens" else name: each for name, each in self._job.sampling.items()}
        request |= {"messages": question.messages, **({"logprobs": True, "top_logprobs": k} if k else {})}
        try:
            return await self._chat.complete(request)
        except Failure as failure:
            said = str(failure).lower() if failure.status in REFUSALS else ""
            if k and any(word in said for word in ("logprob", "log prob", "top_n_tokens")):
                self._lower_k(k, failure)
            elif "max_completion_tokens" in said and "max_tokens" in request:
                self._length_field = "max_completion_tokens"
            else:
                raise
        return await self._ask(question)

    def _lower_k(self, refused: int, failure: Failure) -> None:
        if refused <= WIDELY_ALLOWED_K:
            raise InputError(f"{failure}; lower --top-logprobs, or set it to 0 to collect text alone for the probe")
        if self._k == refused:
            self._k = WIDELY_ALLOWED_K
            tell(f"The upstream refuses {refused} logprobs a token; asking for {self._k}.")

    def _count(self, answer: Answer) -> None:
        self._summary.asked += 1
        if self._k and answer.logprobs is None and answer.reason != "no_text":
            if not self._summary.without_logprobs:
                tell(f"An answer came without usable logprobs ({answer.reason}). Only the probe can learn from those.")
            self._summary.without_logprobs += 1

    async def _grade(self, grader: str | None, question: Question, text: str) -> bool | None:
        if not grader or not text:
            return None
        if grader == MISSING_CONTEXT:
            return question.context_missing
        if self._judge:
            return await self._judge.is_wrong(text, question.text, question.answers, question.context)
        return is_wrong(text, question.answers, question.text)

    def _row(self, question: Question, completion: dict[str, Any]) -> dict[str, Any]:
        row: dict[str, Any] = {"version": ROW_VERSION, "id": question.id, "group": question.group}
        row |= {"hallucinated": None, "grader": None, "answers": question.answers}
        row |= {"model": self._chat.model, "sampling": self._job.sampling, "messages": question.messages}
        if question.context and not question.context_missing:
            row["context"] = question.context
        if question.context_missing is not None:
            row["context_missing"] = question.context_missing
        return row | {"completion": completion}
