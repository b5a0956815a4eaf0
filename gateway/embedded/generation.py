"""One choice while it is generated: samples each token, and turns tokens into text that ends before a stop string."""

import codecs
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from gateway.embedded.model import LocalModel
from gateway.embedded.request import ChatRequest

_GREEDY_BELOW = 1e-4


class Piece(NamedTuple):
    choice: int
    text: str
    logprobs: list[dict[str, Any]]
    finish_reason: str | None


class Generation:
    def __init__(
        self,
        model: LocalModel,
        request: ChatRequest,
        prompt: list[int],
        max_tokens: int,
        choice: int,
        deliver: Callable[[Piece | Exception], object],
    ) -> None:
        self.prompt, self.deliver = prompt, deliver
        self.tokens: list[int] = []
        self.over = False
        """Finished, or set from outside because nobody is listening any more."""
        self._model, self._request, self._max_tokens, self._choice = model, request, max_tokens, choice
        self._random = torch.Generator()
        if request.seed is None:
            self._random.seed()
        else:
            self._random.manual_seed((request.seed * 1_000_003 + choice) % 2**63)
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        self._held: list[tuple[str, dict[str, Any]]] = []
        """Tokens that may yet turn out to begin a stop string."""

    def advance(self, logprobs: torch.Tensor) -> None:
        """Takes the model's own distribution over the next token, before any sampling setting has shaped it."""
        token = self._sample(logprobs)
        self.tokens.append(token)
        finish_reason = "stop" if token in self._model.end_tokens else None
        if not finish_reason:
            data = b"" if token in self._model.special_tokens else self._model.token_bytes(token)
            self._held.append((self._utf8.decode(data), self._entry(token, logprobs)))
            finish_reason = "length" if len(self.tokens) >= self._max_tokens else None
        piece = self._release(finish_reason)
        if piece.finish_reason:
            self.over = True
        if piece.logprobs or piece.finish_reason:
            self.deliver(piece)

    def _sample(self, logprobs: torch.Tensor) -> int:
        request = self._request
        if request.frequency_penalty or request.presence_penalty:
            logprobs = logprobs.clone()
            for token, count in Counter(self.tokens).items():
                logprobs[token] -= request.presence_penalty + count * request.frequency_penalty
        if request.temperature < _GREEDY_BELOW:
            return int(logprobs.argmax())
        values, tokens = logprobs.topk(request.top_k if 0 < request.top_k < len(logprobs) else len(logprobs))
        p = (values / request.temperature).softmax(0)
        p[1:][p.cumsum(0)[:-1] >= request.top_p] = 0
        return int(tokens[torch.multinomial(p, 1, generator=self._random)])

    def _entry(self, token: int, logprobs: torch.Tensor) -> dict[str, Any]:
        def listed(token: int, logprob: float) -> dict[str, Any]:
            data = self._model.token_bytes(token)
            return {"token": data.decode(errors="backslashreplace"), "logprob": logprob, "bytes": list(data)}

        values, tokens = logprobs.topk(self._request.top_logprobs)
        top = list(map(listed, tokens.tolist(), values.tolist()))
        return listed(token, float(logprobs[token])) | {"top_logprobs": top}

    def _release(self, finish_reason: str | None) -> Piece:
        text, stops = "".join(piece for piece, _ in self._held), self._request.stops
        found = [at for stop in stops if (at := text.find(stop)) >= 0]
        if found:
            finish_reason, safe = "stop", min(found)
        elif finish_reason:
            safe = len(text)
        else:
            safe = next((at for at in range(len(text)) if any(s.startswith(text[at:]) for s in stops)), len(text))
        entries, end = [], 0
        while self._held and (end + len(self._held[0][0]) <= safe or (finish_reason and end < safe)):
            piece, entry = self._held.pop(0)
            entries.append(entry)
            end += len(piece)
        return Piece(self._choice, text[: min(end, safe)], entries, finish_reason)
