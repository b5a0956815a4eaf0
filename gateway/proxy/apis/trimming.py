"""Cuts logprobs down to the K that the client asked for."""

from typing import Any

import msgspec


def trim(logprobs: msgspec.Raw, k: int) -> bytes:
    try:
        listing = msgspec.json.decode(logprobs)
        if isinstance(listing, list):
            _trim_entries(listing, k)
        elif isinstance(listing, dict):
            for name in ("content", "refusal"):
                _trim_entries(listing.get(name) or [], k)
            if listing.get("top_logprobs"):
                tops = zip(listing["tokens"], listing["top_logprobs"], strict=True)
                listing["top_logprobs"] = [top and _trim_map(top, token, k) for token, top in tops]
    except (AttributeError, KeyError, TypeError, ValueError):  # an unknown shape goes out as it came
        return bytes(logprobs)
    return msgspec.json.encode(listing)


def _trim_entries(entries: list[Any], k: int) -> None:
    for entry in entries:
        if top := entry.get("top_logprobs"):
            entry["top_logprobs"] = [top[rank] for rank in _likeliest([each.get("logprob") for each in top], k)]


def _trim_map(top: dict[str, Any], chosen: str, k: int) -> dict[str, Any]:
    """The legacy API lists the sampled token even when it is not among the K."""
    kept = _likeliest(list(top.values()), k)
    return {token: logprob for rank, (token, logprob) in enumerate(top.items()) if rank in kept or token == chosen}


def _likeliest(logprobs: list[float | None], k: int) -> list[int]:
    """Positions, in the upstream's order."""
    costs = [float("inf") if logprob is None else -logprob for logprob in logprobs]
    return sorted(sorted(range(len(costs)), key=costs.__getitem__)[:k])
