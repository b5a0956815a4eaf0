"""How often the alias grader agrees with people. Run: python -m benchmarks.grader"""

import gzip
import hashlib
import json
import os
import re
from pathlib import Path

from gateway.collect.aliases import is_wrong


def whole_words(answer: str, aliases: list[str], question: str) -> bool:
    """The usual rule: an alias stands in the answer, without case, punctuation or articles."""

    def words(text: str) -> str:
        return " ".join(word for word in re.findall(r"\w+", text.lower()) if word not in ("a", "an", "the"))

    return not any(f" {words(alias)} " in f" {words(answer)} " for alias in aliases if words(alias))


def agreement(reference: Path) -> dict[str, dict[str, float]]:
    """On the half of the questions that took no part in shaping the rule. No verdict counts as disagreement."""
    with gzip.open(reference / "data/questions/graded-by-people.jsonl.gz") as file:
        rows = [row for row in map(json.loads, file) if hashlib.sha256(row["question"].encode()).digest()[0] % 2]
    figures = {}
    for name, grade in (("aliases", is_wrong), ("whole words", whole_words)):
        pairs = [(row["hallucinated"], grade(row["response"], row["answers"], row["question"])) for row in rows]
        wrong = sum(people for people, _ in pairs)
        figures[name] = {
            "answers": len(rows),
            "agreement": sum(people == grader for people, grader in pairs) / len(rows),
            "right called wrong": pairs.count((False, True)) / (len(rows) - wrong),
            "wrong called right": pairs.count((True, False)) / wrong,
        }
    return figures


if __name__ == "__main__":
    print(json.dumps(agreement(Path(os.environ["QUALM_REFERENCE_DIR"])), indent=2))
