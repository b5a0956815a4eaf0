"""Attention for sequences packed into one row, each with its own past. No attention map outlives a few rows."""

from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, scaled_dot_product_attention
from transformers import AttentionInterface

from detectors.probe.layout import Sheet
from detectors.probe.reading import Halves

NAME = "qualm"
_SCORES_AT_ONCE = 1 << 22


class Pass:
    """The progress of one sheet through the reader."""

    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet
        self.done = 0
        self.memory = torch.empty(0)
        """Keys and values, by layer, kind, head and token. The first `done` tokens are filled in."""
        self.features: list[list[Halves]] = []
        """The hidden states, attention and match of a `Reading`, for each segment read."""

    @property
    def left(self) -> int:
        return len(self.sheet.ids) - self.done


class Segment:
    """The next tokens of a pass: all of them wanted, or none."""

    def __init__(self, owner: Pass, begin: int, end: int, offset: int, like: Tensor) -> None:
        self.owner, self.begin, self.end = owner, begin, end
        self.rows = slice(offset, offset + end - begin)
        ids, context, first = owner.sheet
        self.wanted = self.begin >= first
        self.attention: list[Tensor] = []
        self.match: list[Tensor] = []
        if self.wanted:
            is_context = np.pad(context, (0, len(ids) - len(context)))[: self.end]
            is_answer = np.arange(self.end) >= len(context)
            upcoming = np.append(ids, -1)[self.begin + 1 : self.end + 1]
            self.regions = torch.from_numpy(np.stack([is_context, is_answer], axis=1)).to(like)
            self.context = self.regions[:, 0].contiguous()
            self.copies = torch.from_numpy((upcoming[:, None] == ids[: self.end]) & is_context).to(like)
        self._masks: dict[int | None, Tensor] = {}

    def mask(self, window: int | None, like: Tensor) -> Tensor:
        """0 where a token may look and minus infinity elsewhere."""
        if window not in self._masks:
            positions = torch.arange(self.end, device=like.device)
            back = positions[self.begin :, None] - positions
            hidden = (back < 0) | (back >= (window or self.end))
            self._masks[window] = like.new_zeros(back.shape).masked_fill_(hidden, -torch.inf)
        return self._masks[window]


class Style(NamedTuple):
    scaling: float
    softcap: float | None
    window: int | None


class NothingWanted(Exception):
    """Ends a step that holds only prompts once the last layer's keys and values are stored."""


segments: ContextVar[list[Segment]] = ContextVar("segments")


def _attend(module: Any, query: Tensor, key: Tensor, value: Tensor, _: object, **options: Any) -> tuple[Tensor, None]:
    style = Style(
        options.get("scaling") or query.shape[-1] ** -0.5, options.get("softcap"), options.get("sliding_window")
    )
    batch = segments.get()
    for segment in batch:
        memory = segment.owner.memory[module.layer_idx]
        memory[0, :, segment.begin : segment.end] = key[0, :, segment.rows]
        memory[1, :, segment.begin : segment.end] = value[0, :, segment.rows]
    if module.layer_idx == len(batch[0].owner.memory) - 1 and not any(segment.wanted for segment in batch):
        raise NothingWanted
    output = query.new_empty(1, query.shape[2], query.shape[1], value.shape[3])
    for segment in batch:
        keys, values = segment.owner.memory[module.layer_idx, :, :, : segment.end]
        attend = _by_rows if segment.wanted or style.softcap else _fused
        output[0, segment.rows] = attend(segment, query[0, :, segment.rows], keys, values, style).transpose(0, 1)
    return output, None


def _fused(segment: Segment, query: Tensor, keys: Tensor, values: Tensor, style: Style) -> Tensor:
    plain = segment.begin == 0 and style.window is None
    if query.device.type != "cpu":  # with a mask, CUDA's fused kernels do not share keys between heads
        keys, values = (each.repeat_interleave(len(query) // len(keys), 0) for each in (keys, values))
    return scaled_dot_product_attention(
        query[None],
        keys[None],
        values[None],
        attn_mask=None if plain else segment.mask(style.window, query),
        is_causal=plain,
        scale=style.scaling,
        enable_gqa=len(keys) < len(query),
    )[0]


def _by_rows(segment: Segment, query: Tensor, keys: Tensor, values: Tensor, style: Style) -> Tensor:
    heads, size, width = query.shape
    mask, outputs, features = segment.mask(style.window, query), [], []
    step = max(16, _SCORES_AT_ONCE // (heads * segment.end))
    for row in range(0, size, step):
        rows = slice(row, row + step)
        shared = (query[:, rows] * style.scaling).reshape(len(keys), -1, width)
        scores = torch.bmm(shared, keys.transpose(1, 2)).view(heads, -1, segment.end)
        if style.softcap:
            scores = scores.div_(style.softcap).tanh_().mul_(style.softcap)
        weights = scores.add_(mask[rows]).softmax(-1)
        outputs.append(torch.bmm(weights.view(len(keys), -1, segment.end), values).view(heads, -1, width))
        if segment.wanted:
            copied = (weights * segment.copies[rows]).sum(-1, keepdim=True)
            peak = (weights * segment.context).amax(-1, keepdim=True)
            features.append(torch.cat([weights @ segment.regions, copied, peak], dim=-1))
    if segment.wanted:
        segment.attention.append(torch.cat(features, dim=1))
        flat = values.transpose(0, 1).flatten(1)
        flat = normalize(flat - flat[1 : len(segment.owner.sheet.context)].mean(0), dim=-1)
        segment.match.append(((flat[segment.begin :] @ flat.T) * segment.context).amax(-1))
    return torch.cat(outputs, dim=1)


AttentionInterface.register(NAME, _attend)
