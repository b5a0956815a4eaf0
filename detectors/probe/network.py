"""The lower layers of a causal language model, run a step at a time over several passes."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from detectors.probe.attention import NothingWanted, Pass, Segment, segments
from detectors.probe.layout import Ids
from detectors.probe.reading import Halves

_WORTH_SHARING = 32


class Network:
    """Not safe for two threads at once."""

    def __init__(self, model: Any, layers: Sequence[int], *, cache_bytes: int) -> None:
        config = model.config
        self._model, self._cache_bytes = model, cache_bytes
        self._like: Tensor = model.get_input_embeddings().weight
        heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        self._shape = (config.num_hidden_layers, 2, heads, width)
        self._recent: list[Pass] = []
        self._hidden: list[Tensor] = []
        blocks = next(each for each in model.modules() if isinstance(each, torch.nn.ModuleList))
        for layer in layers:
            blocks[layer - 1].register_forward_hook(self._keep_hidden)

    @torch.inference_mode()
    def step(self, passes: Sequence[Pass], budget: int) -> None:
        """Advances unfinished passes, the earliest first, by at most `budget` tokens."""
        batch = self._fill(passes, budget)
        ids = np.concatenate([each.owner.sheet.ids[each.begin : each.end] for each in batch])
        positions = np.concatenate([np.arange(each.begin, each.end) for each in batch])
        inputs = torch.from_numpy(np.stack([ids, positions])).to(self._like.device)
        running = segments.set(batch)
        try:
            with suppress(NothingWanted):
                self._model(input_ids=inputs[:1], position_ids=inputs[1:], use_cache=False)
            for segment in batch:
                self._collect(segment)
        finally:
            segments.reset(running)
            self._hidden.clear()

    def forget(self) -> None:
        """Drops every remembered prefix."""
        self._recent.clear()

    def _fill(self, passes: Sequence[Pass], budget: int) -> list[Segment]:
        batch: list[Segment] = []
        used = 0
        for each in passes:
            if used >= budget:
                break
            ids, _, first = each.sheet
            known, source = self._longest_prefix(each)
            # What an earlier pass is about to read can be copied at the next step.
            if any(_shared(ids[:first], s.owner.sheet.ids[: s.end]) >= known + _WORTH_SHARING for s in batch):
                continue
            if not each.memory.numel():
                each.memory = self._like.new_empty(*self._shape[:3], len(ids), self._shape[3])
            if source is not each:
                each.memory[..., each.done : known, :] = source.memory[..., each.done : known, :]
                each.done = known
            end = min(len(ids), each.done + budget - used)
            for begin, stop in ((each.done, min(first, end)), (max(first, each.done), end)):
                if stop > begin:
                    batch.append(Segment(each, begin, stop, used, self._like))
                    used += stop - begin
        return batch

    def _longest_prefix(self, reading: Pass) -> tuple[int, Pass]:
        """How much of the pass has been read, and by whom. Its last token is always left, to make a step of."""
        ids, _, first = reading.sheet
        reusable, found = ids[: min(first, len(ids) - 1)], [(reading.done, reading)]
        if reading.done < len(reusable):
            found += [(_shared(reusable, other.sheet.ids[: other.done]), other) for other in self._recent]
        return max(found, key=lambda each: each[0])

    def _collect(self, segment: Segment) -> None:
        owner = segment.owner
        owner.done = segment.end
        if segment.wanted:
            hidden = torch.stack([layer[0, segment.rows] for layer in self._hidden], dim=1)
            attention, match = torch.stack(segment.attention).permute(2, 3, 0, 1), torch.stack(segment.match, dim=1)
            owner.features.append([_to_numpy(each) for each in (hidden, attention, match)])
        self._remember(owner)

    def _remember(self, newest: Pass) -> None:
        read = newest.sheet.ids[: newest.done]
        kept, size = [newest], newest.memory.nbytes
        for other in self._recent:
            prompt = other.sheet.ids[: min(other.done, len(other.sheet.context))]
            if _shared(prompt, read) < len(prompt) and size + other.memory.nbytes <= self._cache_bytes:
                kept.append(other)
                size += other.memory.nbytes
        self._recent = kept[:128]

    def _keep_hidden(self, _module: object, _inputs: object, output: Any) -> None:
        self._hidden.append(output[0] if isinstance(output, tuple) else output)


def _shared(one: Ids, other: Ids) -> int:
    size = min(len(one), len(other))
    differences = np.flatnonzero(one[:size] != other[:size])
    return int(differences[0]) if len(differences) else size


def _to_numpy(values: Tensor) -> Halves:
    limit = float(np.finfo(np.float16).max)
    return values.float().clamp_(-limit, limit).half().contiguous().cpu().numpy()
