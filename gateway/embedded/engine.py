"""Runs the model in a thread of its own. Generations join and leave one running batch between tokens."""

import queue
import threading
from dataclasses import dataclass
from inspect import signature
from typing import Any

import torch
from torch.nn.functional import pad
from transformers.cache_utils import DynamicLayer

from gateway.embedded.generation import Generation
from gateway.embedded.model import LocalModel

MAX_RUNNING = 16
MAX_PADDED_TOKENS = 16_384
"""Rows times the longest row: what a batch's cache holds. A longer prompt runs in a batch of its own."""


@dataclass
class _Batch:
    generations: list[Generation]
    cache: Any
    mask: torch.Tensor
    """One row a generation, padded on the left."""

    def takes(self, other: "_Batch") -> bool:
        """Sliding-window and recurrent caches cannot be padded, so such models take their generations in turn."""
        size = (len(self.mask) + len(other.mask)) * max(self.mask.shape[1], other.mask.shape[1])
        layers = getattr(self.cache, "layers", [None])
        return size <= MAX_PADDED_TOKENS and all(type(layer) is DynamicLayer for layer in layers)

    def join(self, other: "_Batch") -> None:
        width = max(self.mask.shape[1], other.mask.shape[1])

        def stack(*states: torch.Tensor) -> torch.Tensor:
            return torch.cat([pad(state, (0, 0, width - state.shape[-2], 0)) for state in states])

        for mine, theirs in zip(self.cache.layers, other.cache.layers, strict=True):
            mine.keys, mine.values = stack(mine.keys, theirs.keys), stack(mine.values, theirs.values)
        self.mask = stack(self.mask[..., None], other.mask[..., None])[..., 0]
        self.generations += other.generations

    def drop_finished(self) -> None:
        kept = [row for row, generation in enumerate(self.generations) if not generation.over]
        if 0 < len(kept) < len(self.generations):
            first = int(self.mask[kept].any(0).int().argmax())
            self.mask = self.mask[kept, first:]
            for layer in self.cache.layers:
                layer.keys, layer.values = layer.keys[kept, :, first:], layer.values[kept, :, first:]
        self.generations = [self.generations[row] for row in kept]


class Engine:
    def __init__(self, model: LocalModel) -> None:
        self.waiting: queue.SimpleQueue[Generation | None] = queue.SimpleQueue()
        self._model = model
        self._accepted = signature(model.network.forward).parameters
        self._batches: list[_Batch] = []
        self._closing = False
        self._thread = threading.Thread(target=self._run, name="embedded-model", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing = True
        self.waiting.put(None)
        self._thread.join()

    @torch.inference_mode()
    def _run(self) -> None:
        while not self._closing:
            try:
                self._admit()
                self._step()
            except Exception as error:  # out of memory, above all: the running requests fail, and the thread lives on
                for generation in (each for batch in self._batches for each in batch.generations):
                    generation.deliver(error)
                self._batches = []

    def _admit(self) -> None:
        """Reads waiting prompts while there is room. With nothing to do, it blocks."""
        while not self._closing and sum(len(batch.generations) for batch in self._batches) < MAX_RUNNING:
            if self._batches and self.waiting.empty():
                return
            generation = self.waiting.get()
            if generation is None or generation.over:
                continue
            new = _Batch([generation], None, torch.ones((1, 0), dtype=torch.long, device=self._model.device))
            self._batches.append(new)
            self._advance(new, [generation.prompt])
            if host := next((batch for batch in self._batches[:-1] if batch.takes(new)), None):
                host.join(new)
                self._batches.pop()

    def _step(self) -> None:
        for batch in self._batches:
            batch.drop_finished()
            if batch.generations:
                self._advance(batch, [generation.tokens[-1:] for generation in batch.generations])
        self._batches = [batch for batch in self._batches if batch.generations]

    def _advance(self, batch: _Batch, tokens: list[list[int]]) -> None:
        ids = torch.tensor(tokens, device=self._model.device)
        batch.mask = pad(batch.mask, (0, ids.shape[1]), value=1)
        optional = {"position_ids": batch.mask.cumsum(1)[:, -ids.shape[1] :] - 1, "logits_to_keep": 1}
        output = self._model.network(
            input_ids=ids,
            attention_mask=batch.mask,
            cache=batch.cache,
            use_cache=True,
            **{name: value for name, value in optional.items() if name in self._accepted},
        )
        batch.cache = output.cache
        logprobs = output.logits[:, -1].float().log_softmax(-1).cpu()
        for generation, row in zip(batch.generations, logprobs, strict=True):
            generation.advance(row)
