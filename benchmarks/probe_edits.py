"""Short answers with one known fault, made by rule from RAGTruth's faithful answers.

RAGTruth's answers are long and share one prompt. These teach the shipped probe other prompts, short answers, the
single wrong name or number, and that a courtesy or an admission of not knowing claims nothing.
"""

import random
import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from detectors.answer import Answer
from detectors.probe import lexical
from detectors.probe.prompt import Case, Passage, Prompt
from detectors.rows import Row
from detectors.text import Span, sentence_starts

FRAMES = (
    (("system", "Answer from this document.\n\n{passage}"), ("user", "{question}")),
    (("user", "Context: {passage}\n\nQuestion: {question}"),),
    (("system", "You are a helpful assistant."), ("user", "{question}"), ("tool", "{passage}")),
    (("system", "Use only the text below. Be brief."), ("user", "{passage}\n\n{question}")),
)
NOT_KNOWING = (
    ("", "", "I'm sorry, but ", "Unfortunately, ", "I apologize, but ", "I'm afraid "),
    (
        "the document doesn't mention that.",
        "there is no information on this in the text I was given.",
        "I couldn't find an answer in the available sources.",
        "I don't know.",
        "the context provided does not specify this.",
        "I don't have enough details to answer your question.",
        "that isn't covered in the material, so I can't say for sure.",
        "I cannot answer that based on the given context.",
    ),
    ("", "", " Could you share more details?", " Is there anything else I can help with?"),
)
COURTEOUS = (
    (
        "",
        "Sure! ",
        "Great question. ",
        "Thanks for asking! ",
        "Of course. Here is what I found:\n\n",
        "Happy to help. ",
    ),
    ("{sentence}",),
    ("", " I hope this helps!", " Let me know if you have any other questions.", " Feel free to ask for more."),
)
FACT = re.compile(r"\b\d+(?:[.,]\d+)*\b|(?<=[a-z,] )[A-Z][a-z]{2,}(?: [A-Z][a-z]+)*")
PER_QUESTION = 2


def edited_rows(rows: Sequence[Row]) -> list[Row]:
    """`rows` are RAGTruth QA's, with their `context`."""
    chance, wording, made = random.Random(0), random.Random(1), []
    by_question = groupby(sorted(rows, key=lambda row: (row.group, row.id)), lambda row: row.group)
    claims = [each for _, own in by_question for each in _claims(list(own))]
    for row, passage, sentence in claims:
        question = row.answer.messages[0]["content"].split("\n")[1].capitalize().rstrip("?") + "?"
        frame = chance.choice(FRAMES)
        messages = [{"role": role, "content": text.format(passage=passage, question=question)} for role, text in frame]
        foreign = [other for source, _, other in claims if source.group != row.group]
        harmless = "".join(map(wording.choice, wording.choice([NOT_KNOWING, COURTEOUS]))).format(sentence=sentence)
        for text, span in [*_versions(sentence, passage, foreign, chance), (harmless[0].upper() + harmless[1:], None)]:
            answer = Answer(text, messages, reason="no_logprobs")
            made.append(Row(f"edit-{len(made)}", row.group, answer, None, bool(span), [span] if span else []))
    return made


def _claims(rows: list[Row]) -> list[tuple[Row, str, str]]:
    """Sentences that one passage covers, those with a name or number first."""
    found = {}
    for row in (row for row in rows if not row.hallucinated):
        text, passages = row.answer.text, re.split(r"passage \d+:", row.answer.context or "")[1:]
        for start, end in pairwise([0, *sentence_starts(text), len(text)]):
            sentence = re.sub(r"^[\W\d]*[.*•)-] +", "", text[start:end].strip())
            if not 6 <= len(sentence.split()) <= 35 or "assage" in sentence or not sentence.endswith("."):
                continue
            for passage in map(str.strip, passages):
                flags = lexical.word_flags(Case(Prompt((Passage(passage, True),)), sentence))[0].sum(axis=0)
                covered = flags[lexical.NEW_STEM] <= 0.25 * flags[lexical.CONTENT]
                if covered and all(fact in passage for fact in FACT.findall(sentence)):
                    found.setdefault(passage, []).append((row, passage, sentence))
    best = [max(each, key=lambda claim: bool(FACT.search(claim[2]))) for each in found.values()]
    return sorted(best, key=lambda claim: not FACT.search(claim[2]))[:PER_QUESTION]


def _versions(
    sentence: str, passage: str, foreign: list[str], chance: random.Random
) -> Iterator[tuple[str, Span | None]]:
    yield sentence, None
    if not (facts := list(FACT.finditer(sentence))):
        other = chance.choice(foreign)
        text = chance.choice([other, f"{sentence} {other}"])
        yield text, Span(len(text) - len(other), len(text))
        return
    fact = chance.choice(facts)
    if fact[0][0].isdigit():
        others = [re.sub(r"\d", lambda _: chance.choice("123456789"), fact[0]) for _ in range(20)]
        others = [fact[0][:2] + each[2:] if len(each) == 4 else each for each in others]  # years stay plausible
    else:
        others = [each for text in foreign for each in FACT.findall(text) if each[0].isalpha()]
    if others := [each for each in others if not re.search(rf"\b{re.escape(each)}\b", passage)]:
        wrong = chance.choice(others)
        yield sentence[: fact.start()] + wrong + sentence[fact.end() :], Span(fact.start(), fact.start() + len(wrong))
        if chance.random() < 0.4:
            yield fact[0], None
            yield wrong, Span(0, len(wrong))
