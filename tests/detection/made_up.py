"""A made-up model that is less sure of a name when the name is wrong."""

import json
import math
import random

from detectors.rows import parse_row

MODEL = "made-up"
NAMES = ["Avel", "Borin", "Calda", "Dorne", "Eskil", "Farow", "Gilda", "Hanno"]


def entry(token, p, k=20):
    """The chosen token has probability `p`; the others share the rest, more evenly the more there is."""
    ratio = 0.9 - 0.6 * p
    ranks = sorted([p, *((1 - p) * (1 - ratio) * ratio**n for n in range(k))], reverse=True)[:k]
    listed = [{"token": f"t{n}", "logprob": math.log(each)} for n, each in enumerate(ranks)]
    return {"token": token, "logprob": math.log(p), "top_logprobs": listed}


def completion(tokens, k=20, model=MODEL):
    message = {"role": "assistant", "content": "".join(token for token, _ in tokens)}
    logprobs = {"content": [entry(token, p, k) for token, p in tokens]}
    choice = {"index": 0, "finish_reason": "stop", "message": message, "logprobs": logprobs}
    return {"id": "1", "object": "chat.completion", "created": 1, "model": model, "choices": [choice]}


def sure(text):
    return [(f" {word}", 0.99) for word in text.split()]


def claim(p, name="Borin"):
    return [(" It", 0.9), (" was", 0.95), (" built", 0.9), (" by", 0.99), (f" {name}", p), ("son", p**0.5), (".", 0.9)]


def record(tokens, k=20, question="Who built the tower?", **fields):
    return {"messages": [{"role": "user", "content": question}], "completion": completion(tokens, k), **fields}


def answer(tokens, k=20, **fields):
    return parse_row(json.dumps(record(tokens, k, **fields)).encode()).answer


def records(count, seed=0, k=20):
    rng = random.Random(seed)
    made = []
    for n in range(count):
        wrong = rng.random() < 0.4
        p = 0.01 + 0.98 * (rng.betavariate(2, 5) if wrong else rng.betavariate(6, 1.5))
        tokens = [(token, each * rng.uniform(0.95, 1)) for token, each in claim(p, rng.choice(NAMES))]
        made.append(record(tokens, k, f"Who built tower {seed}-{n}?", id=f"{seed}-{n}", hallucinated=wrong))
    return made


def rows(made):
    return [parse_row(json.dumps(each).encode()) for each in made]


def write(path, made):
    path.write_text("".join(json.dumps(each) + "\n" for each in made))
    return path
