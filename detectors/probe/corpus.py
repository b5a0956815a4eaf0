"""The training rows as the reader sees them."""

from typing import Any

from numpy.typing import NDArray

from detectors.errors import InputError
from detectors.fitting import Fit, Job
from detectors.logprobs import Floats
from detectors.probe.cache import Cache
from detectors.probe.lexical import has_context
from detectors.probe.prompt import MOST_ANSWER, MOST_PROMPT, case_of
from detectors.probe.reading import FEATURES_VERSION, Reading
from detectors.probe.source import find_source, require_device


class Corpus:
    def __init__(self, job: Job) -> None:
        self.cases = [case_of(row.answer) for row in job.rows]
        for row, case in zip(job.rows, self.cases, strict=True):
            if case.is_too_long:
                raise InputError(
                    f"row {row.id} is too long for the reader, which takes prompts of {MOST_PROMPT:,} characters and "
                    f"answers of {MOST_ANSWER:,}; shorten or remove it"
                )
        self.grounded = all(has_context(case.prompt) for case in self.cases)
        require_device(job.device)
        self._source = find_source(job.reader)
        self._cache = Cache(self._source, job.device)
        self._cache.fill(self.cases)

    def reading(self, row: int) -> Reading:
        return self._cache[self.cases[row]]

    def fit(self, held_out: Floats, settings: dict[str, Any], tensors: dict[str, NDArray[Any]]) -> Fit:
        """Adds what every probe records."""
        settings = {"features": FEATURES_VERSION, "needs_context": self.grounded, **settings}
        return Fit(held_out, settings, tensors, reader=self._source.name, reader_revision=self._source.revision)
