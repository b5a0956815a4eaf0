"""Turns a case into the token sequences that fit the reader's window."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tokenizers import AddedToken, Encoding, Tokenizer

from detectors.probe.prompt import Case, Prompt

Ids = NDArray[np.int64]
_SURROGATE = re.compile("[\ud800-\udfff]")
_MARKER = re.compile(r"<\S+>|\[\S+\]")
_SLOT = "QUALMPROMPT"


class Sheet(NamedTuple):
    """One sequence for the reader: a window on the prompt, then a piece of the answer."""

    ids: Ids
    context: NDArray[np.bool_]
    """For each token of the prompt, whether it is context. The answer begins where this ends."""
    first: int
    """The first token whose features are wanted."""


class Layout(NamedTuple):
    pieces: list[Iterator[Sheet]]
    """For each piece of the answer, a sheet for each window on the prompt. All at once, they could take gigabytes."""
    size: int
    """The tokens in all the sheets."""
    offsets: NDArray[np.int64]
    """The start and end in the text of each judged token."""


class Typesetter:
    def __init__(self, tokenizer: Any, window: int) -> None:
        self._tokenizer = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        # Everything goes into one user turn, since some templates refuse system and tool turns.
        frame = f"{tokenizer.bos_token or ''}{_SLOT}\n\nAnswer:\n"
        if tokenizer.chat_template:
            turn = [{"role": "user", "content": _SLOT}]
            frame = tokenizer.apply_chat_template(  # Llama 3.2 would put today's date in
                turn, tokenize=False, add_generation_prompt=True, date_string="26 Jul 2024"
            )
        self._head, self._tail = (self._encode(part).ids for part in frame.split(_SLOT))
        # From here on the text is users', in which nothing may become a control token.
        added = self._tokenizer.get_added_tokens_decoder().values()
        markers = [token.content for token in added if _MARKER.fullmatch(token.content)]
        self._tokenizer.add_special_tokens([AddedToken(marker, special=True) for marker in markers])
        self._tokenizer.encode_special_tokens = True
        self._piece = window // 4
        self._lead = self._piece // 4
        self._room = window - self._piece - self._lead - len(self._head) - len(self._tail)

    def windows(self, prompt: Prompt) -> list[Sheet]:
        """The prompt alone, in equal windows that overlap. They do not depend on the answer, so can be read first."""
        ids: list[int] = []
        context: list[bool] = []
        for passage in prompt.passages:
            tokens = self._encode("\n\n" * bool(ids) + passage.text).ids
            ids += tokens
            context += [passage.is_context] * len(tokens)
        overlap = self._room // 16
        count = max(1, -(-(len(ids) - overlap) // (self._room - overlap)))
        stride = max(0, -(-(len(ids) - overlap) // count))
        sheets = []
        for index in range(count):
            part = slice(index * stride, (index + 1) * stride + overlap)
            framed = np.array([*self._head, *ids[part], *self._tail])
            marks = np.pad(np.array(context[part], bool), (len(self._head), len(self._tail)))
            sheets.append(Sheet(framed, marks, len(framed)))
        return sheets

    def lay_out(self, case: Case) -> Layout:
        origin = _origin(case)
        encoding = self._encode(case.text[origin:])
        ids, offsets = np.array(encoding.ids, np.int64), np.array(encoding.offsets).reshape(-1, 2) + origin
        judged = int(np.searchsorted(offsets[:, 1], case.start, side="right"))
        windows, pieces, size = self.windows(case.prompt), [], 0
        for begin in range(judged, len(ids), self._piece):
            lead, piece = ids[max(0, begin - self._lead) : begin], ids[begin : begin + self._piece]
            pieces.append(_sheets(windows, lead, piece))
            size += sum(len(window.ids) + len(lead) + len(piece) for window in windows)
        return Layout(pieces, size, np.maximum(offsets[judged:], case.start))

    def _encode(self, text: str) -> Encoding:
        # Unlike `encode`, this lets go of the interpreter's lock.
        return self._tokenizer.encode_batch([_SURROGATE.sub("\ufffd", text)], add_special_tokens=False)[0]


def _sheets(windows: list[Sheet], lead: Ids, piece: Ids) -> Iterator[Sheet]:
    for prompt, context, size in windows:
        yield Sheet(np.concatenate([prompt, lead, piece]), context, size + len(lead))


def _origin(case: Case) -> int:
    """Where the reader starts: earlier sentences help it, but reasoning would pass for support."""
    reasoning = [tag.end() for tag in re.finditer(r"</think(?:ing)?>\s*", case.text[: case.start])]
    return max(reasoning, default=len(case.text) - len(case.text.lstrip()))
