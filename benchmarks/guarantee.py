"""How often a certified threshold is wrong, and how often 300 or 1,000 labels are enough for one.

    QUALM_REFERENCE_DIR=... python -m benchmarks.guarantee

A fixed population of scored answers stands for the traffic, so each threshold's true error is known exactly.
"""

import numpy as np

from benchmarks.recordings import SHORT, Recordings, labels, table
from detectors.thresholds import Certificate, Plan, Sample, certify
from detectors.training import held_out_risks

TRIALS = 1000
TRAINING_LABELS = 500
TRIES = ((300,), (1000,), (300, 1000))
"""The labels held at each try. The last adds labels after a refusal, which the guarantee does not cover."""


def trials(population: Sample, sizes: tuple[int, ...], max_error: float) -> list[str]:
    random = np.random.default_rng(0)

    def draw(count: int) -> Sample:
        drawn = random.integers(len(population), size=count)
        return Sample(population.scores[drawn], population.wrong[drawn])

    def trial() -> Certificate | None:
        sample, plan = draw(sizes[-1]), Plan(draw(TRAINING_LABELS))
        return next(filter(None, (certify(sample.split(size)[0], plan, max_error) for size in sizes)), None)

    found = (trial() for _ in range(TRIALS))
    thresholds = np.array([each.threshold for each in found if each])
    served, wrong = population.served(thresholds)
    share = f"{served.mean() / len(population):.0%}" if len(served) else "-"
    return [f"{len(thresholds) / TRIALS:.0%}", f"{(wrong > max_error * served).sum() / TRIALS:.1%}", share]


def main() -> None:
    rows = Recordings().rows[SHORT]
    risks = held_out_risks(rows, "logprobs", 5)
    assert risks is not None
    wrong = labels(rows)
    lines = []
    for name, right_copies, targets in (("as recorded", 1, (0.1, 0.2, 0.3)), ("right answers x8", 8, (0.05, 0.1))):
        copies = np.where(wrong, 1, right_copies)
        population = Sample(risks.repeat(copies), wrong.repeat(copies))
        served, errors = population.served(np.unique(risks))
        for max_error in targets:
            best = served[errors <= max_error * served].max(initial=0) / len(population)
            for sizes in TRIES:
                setting = [
                    f"{name}, {population.wrong.mean():.0%} wrong",
                    str(max_error),
                    ", then ".join(map(str, sizes)),
                ]
                lines.append([*setting, *trials(population, sizes, max_error), f"{best:.0%}"])
    table(["traffic", "max error", "labels", "certified", "certified wrongly", "share served", "best possible"], lines)


if __name__ == "__main__":
    main()
